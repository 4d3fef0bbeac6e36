#include "compiler/jit/Cache.h"

#include "compiler/support/Files.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Config/llvm-config.h"
#include "llvm/Object/BuildID.h"
#include "llvm/Object/ObjectFile.h"
#include "llvm/Support/BLAKE3.h"
#include "llvm/Support/CachePruning.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Path.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

using namespace llvm;

namespace mc2 {

static std::string digestOf(ArrayRef<StringRef> parts) {
  BLAKE3 hash;
  for (StringRef part : parts) {
    hash.update(utostr(part.size()) + ':');
    hash.update(part);
  }
  return toHex(hash.final<16>(), /*LowerCase=*/true);
}

/// A version number would stay the same from one commit to the next.
static std::string identifyThisBuild() {
  Dl_info info{};
  dladdr(reinterpret_cast<void *>(&identifyThisBuild), &info);
  auto file = expectedToOptional(object::ObjectFile::createObjectFile(
      info.dli_fname ? info.dli_fname : ""));
  if (std::string id = file ? toHex(object::getBuildID(file->getBinary())) : "";
      !id.empty())
    return id;
  // An unknown build must find nothing that another one made.
  return utostr(getpid()) + '@' +
         utostr(std::chrono::system_clock::now().time_since_epoch().count());
}

std::string Cache::keyOf(ArrayRef<std::string> inputs) {
  static const std::string &build = *new std::string(identifyThisBuild());
  SmallVector<StringRef> parts{build, LLVM_VERSION_STRING};
  append_range(parts, inputs);
  return digestOf(parts);
}

Cache Cache::standard() {
  SmallString<128> folder;
  if (sys::path::cache_directory(folder))
    sys::path::append(folder, "mc2", "kernels");
  return {std::string(folder)};
}

/// pruneCache touches only files with this prefix.
static constexpr StringLiteral prefix = "llvmcache-";

static std::string pathOf(const Cache &cache, StringRef key) {
  return (cache.folder + "/" + prefix + key).str();
}

// An entry is a digest of its key and its object, followed by the object.

std::optional<std::string> Cache::find(StringRef key) const {
  std::string path = pathOf(*this, key);
  sys::fs::file_status status;
  // We would run another user's code.
  if (folder.empty() || megabytes == 0 || sys::fs::status(path, status) ||
      !sys::fs::is_regular_file(status) || status.getUser() != geteuid())
    return std::nullopt;
  auto entry = MemoryBuffer::getFileAsStream(path);
  if (!entry)
    return std::nullopt;
  StringRef bytes = (*entry)->getBuffer(), object = bytes.substr(key.size());
  if (!bytes.starts_with(digestOf({key, object})))
    return std::nullopt;
  // Pruning goes by the time of access, which mounts may not keep.
  utimensat(AT_FDCWD, path.c_str(), nullptr, 0);
  return object.str();
}

Error Cache::store(StringRef key, StringRef object) const {
  if (folder.empty() || megabytes == 0)
    return Error::success();
  if (std::error_code code = sys::fs::create_directories(
          folder, /*IgnoreExisting=*/true, sys::fs::owner_all))
    return createFileError(folder, code);
  Expected<Draft> draft = Draft::write(pathOf(*this, key), prefix, 0600,
                                       digestOf({key, object}).append(object));
  if (Error error = draft ? draft->publish() : draft.takeError())
    return createFileError(folder, std::move(error));

  CachePruningPolicy policy;
  policy.Interval = policy.Expiration = std::chrono::seconds(0);
  policy.MaxSizePercentageOfAvailableSpace = 0;
  policy.MaxSizeBytes = megabytes << 20;
  pruneCache(folder, policy);
  return Error::success();
}

} // namespace mc2
