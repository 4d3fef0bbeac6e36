// The back ends that this compiler has.
#ifndef MC2_COMPILER_PIPELINES_BACKENDS_H
#define MC2_COMPILER_PIPELINES_BACKENDS_H

#include "compiler/backends/TargetBackend.h"

namespace mc2 {

const TargetBackend &getBackendOf(const Target &target);

/// Returns each back end once.
llvm::SmallVector<const TargetBackend *> getBackends();

} // namespace mc2

#endif // MC2_COMPILER_PIPELINES_BACKENDS_H
