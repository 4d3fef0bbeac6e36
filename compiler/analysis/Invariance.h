// The proof that a token's result depends on nothing but the token.
#ifndef MC2_COMPILER_ANALYSIS_INVARIANCE_H
#define MC2_COMPILER_ANALYSIS_INVARIANCE_H

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mc2 {

/// Reports an error for each op of an ordered function that stands in the way.
mlir::LogicalResult proveInvariance(mlir::func::FuncOp function);

/// Whether the stages after mc2-batch-invariance know `op`, outside of a body.
bool isOrderedOp(mlir::Operation *op);

} // namespace mc2

#endif // MC2_COMPILER_ANALYSIS_INVARIANCE_H
