// Writing files without leaving half of one behind.
#ifndef MC2_COMPILER_SUPPORT_FILES_H
#define MC2_COMPILER_SUPPORT_FILES_H

#include "llvm/Support/Error.h"

#include <sys/types.h>

namespace mc2 {

/// Errors do not name the file. The caller knows what the user calls it.
llvm::Error writeAll(int descriptor, llvm::StringRef bytes);

/// The next contents of a file, under a temporary name beside it. Unless it is
/// published, it goes away with its owner. Errors do not name the file.
class Draft {
public:
  /// The temporary name starts with `prefix`.
  static llvm::Expected<Draft> write(llvm::StringRef path,
                                     llvm::StringRef prefix, mode_t mode,
                                     llvm::StringRef bytes);
  Draft(Draft &&other) noexcept
      : path(std::move(other.path)),
        temporary(std::exchange(other.temporary, "")) {}
  ~Draft();

  /// Replaces the file in one step.
  llvm::Error publish();

private:
  explicit Draft(llvm::StringRef path) : path(path) {}

  std::string path, temporary;
};

/// A file with no name in any folder, so that nothing is left of it however the
/// process ends.
class MemoryFile {
public:
  static llvm::Expected<MemoryFile> create(llvm::StringRef bytes = "");
  MemoryFile(MemoryFile &&other) noexcept : fd(std::exchange(other.fd, -1)) {}
  ~MemoryFile();

  int descriptor() const { return fd; }
  /// For this process, and for a child that has the descriptor.
  std::string path() const { return "/proc/self/fd/" + std::to_string(fd); }
  llvm::Expected<std::string> read() const;

private:
  explicit MemoryFile(int fd) : fd(fd) {}

  int fd;
};

} // namespace mc2

#endif // MC2_COMPILER_SUPPORT_FILES_H
