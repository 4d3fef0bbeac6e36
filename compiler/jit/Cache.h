// Compiled objects on disk, shared by the processes of one user.
#ifndef MC2_COMPILER_JIT_CACHE_H
#define MC2_COMPILER_JIT_CACHE_H

#include "llvm/ADT/ArrayRef.h"
#include "llvm/Support/Error.h"

#include <optional>
#include <string>

namespace mc2 {

struct Cache {
  /// In the user's cache folder, if there is one.
  static Cache standard();

  /// A name for what this build of the compiler makes of `inputs`.
  static std::string keyOf(llvm::ArrayRef<std::string> inputs);

  /// Empty if there is no entry, or a damaged one.
  std::optional<std::string> find(llvm::StringRef key) const;
  /// Then drops the least recently used entries that exceed the limit.
  llvm::Error store(llvm::StringRef key, llvm::StringRef object) const;

  /// The cache is off without a folder, or with a limit of 0.
  std::string folder;
  uint64_t megabytes = 512;
};

} // namespace mc2

#endif // MC2_COMPILER_JIT_CACHE_H
