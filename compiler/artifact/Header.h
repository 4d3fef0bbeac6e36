// The C header of a kernel library.
#ifndef MC2_COMPILER_ARTIFACT_HEADER_H
#define MC2_COMPILER_ARTIFACT_HEADER_H

#include "compiler/artifact/Manifest.h"

namespace mc2 {

/// `library` is a C identifier, and the prefix of all that is declared.
std::string printHeader(llvm::StringRef library, const Manifest &manifest);

bool isGeneratedHeader(llvm::StringRef text);

/// The name under which `library` exports its mc2_library.
std::string getLibrarySymbol(llvm::StringRef library);

} // namespace mc2

#endif // MC2_COMPILER_ARTIFACT_HEADER_H
