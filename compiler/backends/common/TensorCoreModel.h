// A matmul in the order for tensor cores, on a CPU. It is a model with which to
// check a GPU, so all CPU targets share these plain loops.
#ifndef MC2_COMPILER_BACKENDS_COMMON_TENSORCOREMODEL_H
#define MC2_COMPILER_BACKENDS_COMMON_TENSORCOREMODEL_H

#include "compiler/builder/KernelEmitter.h"
#include "dialects/mc2k/Ops.h"

namespace mc2 {

/// Returns the address of the weight in a row and a column, packed or not.
using WeightFinder = llvm::function_ref<Pointer(Index, Index)>;

/// Computes `lanes` neighbouring columns at once.
void emitTensorCoreModel(KernelEmitter &b, kernel::MatmulOp op, int64_t lanes,
                         WeightFinder findWeight);

} // namespace mc2

#endif // MC2_COMPILER_BACKENDS_COMMON_TENSORCOREMODEL_H
