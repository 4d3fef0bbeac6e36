// The two-phase calls of a library's ops, as a custom operator has them in
// CANN.
#ifndef MC2_COMPILER_ARTIFACT_ACLNNHEADERS_H
#define MC2_COMPILER_ARTIFACT_ACLNNHEADERS_H

#include "compiler/artifact/Manifest.h"

#include <map>

namespace mc2 {

/// The text of `aclnn_OP.h` for each op, by file name. Each includes `header`,
/// the library's own, which declares what `library` exports.
std::map<std::string, std::string> printAclnnHeaders(llvm::StringRef library,
                                                     llvm::StringRef header,
                                                     const Manifest &manifest);

} // namespace mc2

#endif // MC2_COMPILER_ARTIFACT_ACLNNHEADERS_H
