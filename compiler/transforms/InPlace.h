// Decides which tensors share memory. One-Shot Bufferize's own analysis takes a
// time that grows faster than the cube of the writes to one tensor.
#ifndef MC2_COMPILER_TRANSFORMS_INPLACE_H
#define MC2_COMPILER_TRANSFORMS_INPLACE_H

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mc2 {

/// Adds copies, so that each op can write into its destination's memory, and a
/// loop ends each iteration with its values in the memory that they began in.
/// A result is computed in the caller's buffer if it can be.
void prepareWritesInPlace(mlir::func::FuncOp function);

} // namespace mc2

#endif // MC2_COMPILER_TRANSFORMS_INPLACE_H
