#include "runtime/ranks/SharedMemory.h"

#include "runtime/support/Error.h"
#include "runtime/support/Process.h"

#include <map>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

namespace mc2::runtime {

FileDescriptor createSharedMemory(int64_t bytes) {
  FileDescriptor file(memfd_create("mc2", MFD_CLOEXEC));
  if (!file || ftruncate(file.get(), bytes) != 0)
    failWithErrno(fmt::format("create {} bytes of shared memory", bytes));
  return file;
}

std::shared_ptr<Mapping> mapSharedMemory(const FileDescriptor &file,
                                         int64_t bytes) {
  struct stat status{};
  if (fstat(file.get(), &status) != 0)
    failWithErrno("examine the shared memory");

  auto lock = lockProcessTables();
  static auto &mappings =
      *new std::map<std::pair<uint64_t, ino_t>, std::weak_ptr<Mapping>>;
  std::erase_if(mappings,
                [](const auto &entry) { return entry.second.expired(); });
  std::weak_ptr<Mapping> &known = mappings[{forkGeneration(), status.st_ino}];
  std::shared_ptr<Mapping> mapping = known.lock();
  if (!mapping) {
    known = mapping = std::make_shared<Mapping>(Mapping::shared(file, bytes));
    // A child that outlives the job would keep all of it in use.
    madvise(mapping->data(), bytes, MADV_DONTFORK);
  }
  return mapping;
}

} // namespace mc2::runtime
