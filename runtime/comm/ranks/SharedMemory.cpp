#include "runtime/comm/ranks/SharedMemory.h"

#include "runtime/support/Error.h"
#include "runtime/support/Process.h"
#include "runtime/support/Sizes.h"

#include <map>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

namespace mc2::runtime {

std::vector<FileDescriptor> createSharedMemory(int64_t bytes) {
  // One message passes these, and a descriptor for each rank.
  constexpr int64_t maxPieces = 120;
  // A multiple of every size of page.
  constexpr int64_t grain = 64 << 10;
  int64_t limit = fileSizeLimit();
  int64_t pieceBytes = limit >= bytes ? bytes : limit / grain * grain;
  if (pieceBytes < ceilDiv(bytes, maxPieces))
    fail(MC2_OUT_OF_MEMORY,
         "cannot create {} bytes of shared memory in {} files of at most {} "
         "bytes (ulimit -f); raise that limit, or lower HCCL_BUFFSIZE",
         bytes, maxPieces, limit);
  std::vector<FileDescriptor> pieces;
  for (int64_t left = bytes; left > 0; left -= pieceBytes) {
    auto &file = pieces.emplace_back(memfd_create("mc2", MFD_CLOEXEC));
    if (!file || ftruncate(file.get(), std::min(left, pieceBytes)) != 0)
      failWithErrno(fmt::format("create {} bytes of shared memory", bytes));
  }
  return pieces;
}

std::shared_ptr<Mapping> mapSharedMemory(std::span<const FileDescriptor> pieces,
                                         int64_t bytes) {
  struct stat status{};
  if (fstat(pieces.front().get(), &status) != 0)
    failWithErrno("examine the shared memory");

  auto lock = lockProcessTables();
  static auto &mappings =
      *new std::map<std::pair<uint64_t, ino_t>, std::weak_ptr<Mapping>>;
  std::erase_if(mappings,
                [](const auto &entry) { return entry.second.expired(); });
  std::weak_ptr<Mapping> &known = mappings[{forkGeneration(), status.st_ino}];
  std::shared_ptr<Mapping> mapping = known.lock();
  if (!mapping) {
    known = mapping = std::make_shared<Mapping>(Mapping::shared(pieces, bytes));
    // A child that outlives the job would keep all of it in use.
    madvise(mapping->data(), bytes, MADV_DONTFORK);
  }
  return mapping;
}

} // namespace mc2::runtime
