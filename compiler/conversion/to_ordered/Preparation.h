// The steps that come before the conversion to ordered ops, because they need
// several ops of a source as it was written.
#ifndef MC2_COMPILER_CONVERSION_TO_ORDERED_PREPARATION_H
#define MC2_COMPILER_CONVERSION_TO_ORDERED_PREPARATION_H

#include "compiler/builder/TensorBuilder.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mc2 {

/// The most ops that a source may have, with calls inlined and loops unrolled.
inline constexpr int64_t maxOps = 1 << 18;

int64_t countOps(mlir::Operation *root);

/// Replaces each fp8 by an i8 with its bits, and expands the conversions.
mlir::LogicalResult holdFp8AsBytes(mlir::func::FuncOp function);

/// Unrolls the loops that communicate. In the body of an op, it unrolls all
/// loops, and turns branches into selections.
mlir::LogicalResult flattenControlFlow(mlir::func::FuncOp function);

/// Replaces the ops of `tm_tensor` by ordered ones.
mlir::LogicalResult orderTorchOps(mlir::func::FuncOp function);

/// Replaces each `tensor.reshape` by a collapse and an expansion.
void expandReshapes(mlir::func::FuncOp function);

/// Replaces the program's own `cf.assert` ops by `mc2.require`.
void orderAssertions(mlir::func::FuncOp function);

/// Checks the assertions in the bodies of linalg ops before those ops.
mlir::LogicalResult hoistAssertions(mlir::func::FuncOp function);

/// Exporters compute a size anew after each reshape, as in `n * 6 / 6`. This
/// finds the earlier size, and drops tests of whether a size is negative.
mlir::LogicalResult foldSizes(mlir::func::FuncOp function);

} // namespace mc2

#endif // MC2_COMPILER_CONVERSION_TO_ORDERED_PREPARATION_H
