// Clang's preprocessor over MLIR sources.
#ifndef MC2_COMPILER_FRONTEND_PREPROCESSOR_H
#define MC2_COMPILER_FRONTEND_PREPROCESSOR_H

#include "llvm/ADT/StringRef.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/Support/raw_ostream.h"

#include <optional>
#include <string>
#include <vector>

namespace mc2 {

struct PreprocessorOptions {
  /// -D, -U, -I and -W, each joined to its value, in the order given.
  std::vector<std::string> flags;
  /// If given, the source's text; no file need then exist at its path.
  std::optional<std::string> text;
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
  /// A copy would point into the original, so there can be none.
  std::unique_ptr<llvm::StringSet<>> originNames =
      std::make_unique<llvm::StringSet<>>();
  /// The source, and all that it includes.
  llvm::StringSet<> files;
  /// The macros that were expanded.
  llvm::StringSet<> usedMacros;
  /// Whether AICORE_EXCEPTION_RESTART is on at the end of the source.
  bool isRestartable = false;
  /// Whether MC2_SKIP_F32 is.
  bool skipsF32 = false;
  /// The element functions' sources, compiled under the same macros.
  std::vector<std::string> elementBitcodes;
};

std::optional<PreprocessedSource> preprocess(llvm::StringRef path,
                                             const PreprocessorOptions &options,
                                             llvm::raw_ostream &diagnostics);

} // namespace mc2

#endif // MC2_COMPILER_FRONTEND_PREPROCESSOR_H
