// Runs Clang on a C or C++ source of element functions.
#ifndef MC2_COMPILER_ELEMENTS_ELEMENTSOURCE_H
#define MC2_COMPILER_ELEMENTS_ELEMENTSOURCE_H

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/Support/raw_ostream.h"

#include <optional>

namespace mc2 {

bool isElementSource(llvm::StringRef path);

/// Returns bitcode that no pass has touched, and adds all that was read to
/// `files`. `flags` are those of the preprocessor.
std::optional<std::string>
compileElementSource(llvm::StringRef path, llvm::ArrayRef<std::string> flags,
                     llvm::StringSet<> &files, llvm::raw_ostream &diagnostics);

} // namespace mc2

#endif // MC2_COMPILER_ELEMENTS_ELEMENTSOURCE_H
