#include "compiler/support/Files.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Errno.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Path.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <unistd.h>

using namespace llvm;

namespace mc2 {

static Error lastError() { return errorCodeToError(errnoAsErrorCode()); }

Error writeAll(int descriptor, StringRef bytes) {
  while (!bytes.empty()) {
    ssize_t written = sys::RetryAfterSignal(-1, ::write, descriptor,
                                            bytes.data(), bytes.size());
    if (written < 0)
      return lastError();
    bytes = bytes.drop_front(written);
  }
  return Error::success();
}

/// Going beyond `ulimit -f` raises SIGXFSZ, which would kill a program that
/// hosts the JIT.
static Error fillNewFile(int descriptor, StringRef bytes) {
  if (rlimit limit{};
      getrlimit(RLIMIT_FSIZE, &limit) == 0 && bytes.size() > limit.rlim_cur)
    return createStringError("File too large: it has " + Twine(bytes.size()) +
                             " bytes, but ulimit -f allows " +
                             Twine(limit.rlim_cur));
  return writeAll(descriptor, bytes);
}

Expected<Draft> Draft::write(StringRef path, StringRef prefix, mode_t mode,
                             StringRef bytes) {
  // LLVM's createUniqueFile would also replace each % in the folder's name.
  uint64_t random = 0;
  if (getentropy(&random, sizeof random) != 0)
    return lastError();
  SmallString<128> temporary(sys::path::parent_path(path));
  sys::path::append(temporary, prefix + utohexstr(random) + ".partial");
  int descriptor =
      open(temporary.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
  if (descriptor < 0)
    return lastError();
  Draft draft(path);
  draft.temporary = temporary.str();
  Error error = fillNewFile(descriptor, bytes);
  // A network file system may report a full disk only now.
  if (close(descriptor) != 0 && !error)
    return lastError();
  if (error)
    return error;
  return draft;
}

Draft::~Draft() {
  if (!temporary.empty())
    unlink(temporary.c_str());
}

Error Draft::publish() {
  if (rename(temporary.c_str(), path.c_str()) != 0)
    return lastError();
  temporary.clear();
  return Error::success();
}

Expected<MemoryFile> MemoryFile::create(StringRef bytes) {
  MemoryFile file(memfd_create("ops-compile", MFD_CLOEXEC));
  if (Error error = file.fd < 0 ? lastError() : fillNewFile(file.fd, bytes))
    return createStringError("cannot write a temporary file in memory: " +
                             toString(std::move(error)));
  return file;
}

MemoryFile::~MemoryFile() {
  if (fd >= 0)
    close(fd);
}

Expected<std::string> MemoryFile::read() const {
  auto buffer = MemoryBuffer::getFile(path());
  if (!buffer)
    return createFileError(path(), buffer.getError());
  return (*buffer)->getBuffer().str();
}

} // namespace mc2
