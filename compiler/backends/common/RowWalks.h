// The loops of the ops that walk along a row. They leave a back end no choice.
#ifndef MC2_COMPILER_BACKENDS_COMMON_ROWWALKS_H
#define MC2_COMPILER_BACKENDS_COMMON_ROWWALKS_H

#include "compiler/builder/KernelEmitter.h"

namespace mc2 {

/// Emits one row of an op with the trait `WalksRows`.
void emitRowWalk(KernelEmitter &b, mlir::Operation *op,
                 llvm::ArrayRef<Index> row,
                 llvm::function_ref<Strided(mlir::Value)> locate);

} // namespace mc2

#endif // MC2_COMPILER_BACKENDS_COMMON_ROWWALKS_H
