// Replaces the ops of a source by ordered ones.
#ifndef MC2_COMPILER_ORDERING_ORDERING_H
#define MC2_COMPILER_ORDERING_ORDERING_H

#include "compiler/ordering/TensorBuilder.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mc2 {

// Each builds the results of an op, or nothing if it is not of its kind.
// `hasFailed` is set once an error has been reported.

/// Matmuls and collectives of the mc2 dialect.
Values orderNamedOp(TensorBuilder &b, mlir::Operation *named);
/// All-to-all, and the ops for experts.
Values orderExchangeOp(TensorBuilder &b, mlir::Operation *named);
/// Norms, softmax, attention and the like.
Values orderLayerOp(TensorBuilder &b, mlir::Operation *layer);
Values orderLinalgOp(TensorBuilder &b, mlir::Operation *op, bool &hasFailed);
/// Element-wise ops on tensors, and those of `tensor` that make elements.
Values orderTensorOp(TensorBuilder &b, mlir::Operation *op, bool &hasFailed);

/// Along the last dimension.
mlir::Value createSoftmax(TensorBuilder &b, mlir::Value x);
mlir::Value createRmsNorm(TensorBuilder &b, mlir::Value x, mlir::Value gamma,
                          mlir::Value epsilon);

/// Inlines every call, but those of element functions that stay scalar.
mlir::LogicalResult inlineCalls(mlir::ModuleOp module);

/// Replaces the collectives of `shard` by those of mc2, and makes one op of a
/// matmul and the collective next to it.
mlir::LogicalResult fuseCollectives(mlir::func::FuncOp function);

void eraseUnusedOps(mlir::func::FuncOp function);

/// False for an element function, and past the stages that work on tensors.
bool isKernelOnTensors(mlir::func::FuncOp function);

/// All of mc2-batch-invariance, for a function without calls.
mlir::LogicalResult orderFunction(mlir::func::FuncOp function);

} // namespace mc2

#endif // MC2_COMPILER_ORDERING_ORDERING_H
