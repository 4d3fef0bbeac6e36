// Files for the programs that the compiler runs.
#ifndef MC2_COMPILER_SUPPORT_SCRATCHFOLDER_H
#define MC2_COMPILER_SUPPORT_SCRATCHFOLDER_H

#include "llvm/Support/Error.h"

namespace mc2 {

/// A temporary folder that goes away with its owner.
class ScratchFolder {
public:
  static llvm::Expected<ScratchFolder> create();
  ScratchFolder(ScratchFolder &&other) noexcept
      : path(std::exchange(other.path, "")) {}
  ~ScratchFolder();

  std::string pathOf(const llvm::Twine &name) const {
    return (path + "/" + name).str();
  }
  llvm::Error write(const llvm::Twine &name, llvm::StringRef bytes) const;
  llvm::Expected<std::string> read(const llvm::Twine &name) const;

private:
  explicit ScratchFolder(llvm::StringRef path) : path(path) {}

  std::string path;
};

} // namespace mc2

#endif // MC2_COMPILER_SUPPORT_SCRATCHFOLDER_H
