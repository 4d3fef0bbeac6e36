// Replaces the ops of a source by ordered ones.
#ifndef MC2_COMPILER_CONVERSION_TO_ORDERED_ORDERING_H
#define MC2_COMPILER_CONVERSION_TO_ORDERED_ORDERING_H

#include "compiler/builder/TensorBuilder.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mc2 {

/// Inlines every call, but those of element functions that stay scalar.
mlir::LogicalResult inlineCalls(mlir::ModuleOp module);

/// Replaces the collectives of `shard` by those of mc2, and makes one op of a
/// matmul and the collective next to it.
mlir::LogicalResult fuseCollectives(mlir::func::FuncOp function);

void eraseUnusedOps(mlir::func::FuncOp function);

/// Asking for its size must not keep a tensor alive, or from being fused.
void resolveSizes(mlir::func::FuncOp function);

/// False for an element function, and past the stages that work on tensors.
bool isKernelOnTensors(mlir::func::FuncOp function);

/// All of mc2-batch-invariance, for a function without calls.
mlir::LogicalResult orderFunction(mlir::func::FuncOp function);

} // namespace mc2

#endif // MC2_COMPILER_CONVERSION_TO_ORDERED_ORDERING_H
