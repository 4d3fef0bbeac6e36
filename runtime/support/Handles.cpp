#include "runtime/support/Handles.h"

#include "runtime/support/Error.h"
#include "runtime/support/Sizes.h"

#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace mc2::runtime {

FileDescriptor::~FileDescriptor() {
  if (fd >= 0)
    close(fd);
}

FileDescriptor watchProcess(int pid) {
  FileDescriptor process(static_cast<int>(syscall(SYS_pidfd_open, pid, 0)));
  if (!process)
    failWithErrno("open a pidfd, which needs Linux 5.3");
  return process;
}

Mapping::Mapping(int64_t bytes, int protection, int flags, int fd)
    : bytes(bytes) {
  if (bytes == 0)
    return;
  void *mapped = mmap(nullptr, bytes, protection, flags, fd, 0);
  if (mapped == MAP_FAILED)
    failWithErrno(fmt::format("map {} bytes", bytes));
  address = static_cast<std::byte *>(mapped);
}

Mapping Mapping::anonymous(int64_t bytes) {
  constexpr int64_t hugePage = 2 << 20;
  bool huge = bytes >= hugePage;
  // Linux aligns a mapping to huge pages if its size is a multiple of one.
  Mapping mapping(huge ? roundUp(bytes, hugePage) : bytes,
                  PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1);
  // The end keeps small pages, since a huge one would be mostly waste there.
  if (huge)
    madvise(mapping.data(), bytes - bytes % hugePage, MADV_HUGEPAGE);
  return mapping;
}

Mapping Mapping::sparse(int64_t bytes) {
  Mapping mapping(bytes, PROT_READ | PROT_WRITE,
                  MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1);
  madvise(mapping.data(), bytes, MADV_NOHUGEPAGE);
  return mapping;
}

Mapping Mapping::inherited(int64_t bytes) {
  return {bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1};
}

Mapping Mapping::shared(std::span<const FileDescriptor> files, int64_t bytes) {
  Mapping whole(bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE,
                -1);
  int64_t offset = 0;
  for (const FileDescriptor &file : files) {
    int64_t size = std::min(lseek(file.get(), 0, SEEK_END), bytes - offset);
    if (mmap(whole.data() + offset, size, PROT_READ | PROT_WRITE,
             MAP_SHARED | MAP_FIXED, file.get(), 0) == MAP_FAILED)
      failWithErrno(fmt::format("map {} bytes", bytes));
    offset += size;
  }
  if (offset != bytes)
    fail(MC2_SYSTEM_ERROR, "the shared memory has {} bytes, and not {}", offset,
         bytes);
  return whole;
}

Mapping Mapping::readOnly(const FileDescriptor &file, int64_t bytes) {
  return {bytes, PROT_READ, MAP_PRIVATE, file.get()};
}

Mapping::~Mapping() {
  if (address)
    munmap(address, bytes);
}

} // namespace mc2::runtime
