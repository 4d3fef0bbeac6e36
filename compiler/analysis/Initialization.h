// The check that no op reads an element that nothing has written. Such an
// element would hold what an earlier call left in the scratch memory.
#ifndef MC2_COMPILER_ANALYSIS_INITIALIZATION_H
#define MC2_COMPILER_ANALYSIS_INITIALIZATION_H

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mc2 {

/// Reports the first op of an ordered function that may read a `tensor.empty`.
mlir::LogicalResult verifyInitialization(mlir::func::FuncOp function);

} // namespace mc2

#endif // MC2_COMPILER_ANALYSIS_INITIALIZATION_H
