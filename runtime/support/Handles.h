// Owners of file descriptors and memory mappings.
#ifndef MC2_RUNTIME_SUPPORT_HANDLES_H
#define MC2_RUNTIME_SUPPORT_HANDLES_H

#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>

namespace mc2::runtime {

class FileDescriptor {
public:
  FileDescriptor() = default;
  explicit FileDescriptor(int fd) : fd(fd) {}
  FileDescriptor(FileDescriptor &&other) noexcept
      : fd(std::exchange(other.fd, -1)) {}
  FileDescriptor &operator=(FileDescriptor &&other) noexcept {
    std::swap(fd, other.fd);
    return *this;
  }
  ~FileDescriptor();

  int get() const { return fd; }
  explicit operator bool() const { return fd >= 0; }

private:
  int fd = -1;
};

/// A descriptor that becomes readable when the process ends.
FileDescriptor watchProcess(int pid);

/// Page-aligned memory. A page costs nothing until it is touched.
class Mapping {
public:
  /// Zeroed, and on huge pages if it is large enough.
  static Mapping anonymous(int64_t bytes);
  /// Zeroed, for use here and there: it reserves no swap and no huge pages.
  static Mapping sparse(int64_t bytes);
  /// Zeroed, and shared with children forked later.
  static Mapping inherited(int64_t bytes);
  /// The files, one after the other. All but the last have whole pages.
  static Mapping shared(std::span<const FileDescriptor> files, int64_t bytes);
  static Mapping readOnly(const FileDescriptor &file, int64_t bytes);

  Mapping() = default;
  Mapping(Mapping &&other) noexcept { *this = std::move(other); }
  Mapping &operator=(Mapping &&other) noexcept {
    std::swap(address, other.address);
    std::swap(bytes, other.bytes);
    return *this;
  }
  ~Mapping();

  std::byte *data() const { return address; }
  int64_t size() const { return bytes; }

private:
  Mapping(int64_t bytes, int protection, int flags, int fd);

  std::byte *address = nullptr;
  int64_t bytes = 0;
};

} // namespace mc2::runtime

#endif // MC2_RUNTIME_SUPPORT_HANDLES_H
