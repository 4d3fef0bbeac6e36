// Clang's preprocessor over MLIR sources.
#ifndef MC2_COMPILER_FRONTEND_PREPROCESSOR_H
#define MC2_COMPILER_FRONTEND_PREPROCESSOR_H

#include "llvm/ADT/StringRef.h"
#include "llvm/ADT/StringSet.h"

#include <optional>
#include <string>
#include <vector>

namespace mc2 {

struct PreprocessorOptions {
  /// -D, -U, -I and -W, each joined to its value, in the order given.
  std::vector<std::string> flags;
};

/// Where the token at `offset` of the output was written. For a token from the
/// body of a macro, that is where the macro was used.
struct TokenOrigin {
  size_t offset;
  llvm::StringRef file;
  unsigned line, column;
};

struct PreprocessedSource {
  std::string text;
  /// In the order of the text.
  std::vector<TokenOrigin> origins;
  /// Owns the file names of `origins`, which #line can make up.
  llvm::StringSet<> originNames;
  /// The source, and all that it includes.
  llvm::StringSet<> files;
  /// The macros that were expanded.
  llvm::StringSet<> usedMacros;
  /// Whether AICORE_EXCEPTION_RESTART is on at the end of the source.
  bool isRestartable = false;
};

/// Prints any errors.
std::optional<PreprocessedSource>
preprocess(llvm::StringRef path, const PreprocessorOptions &options);

} // namespace mc2

#endif // MC2_COMPILER_FRONTEND_PREPROCESSOR_H
