// Joins `mc2.map` ops with each other and with reductions.
#ifndef MC2_COMPILER_TRANSFORMS_ELEMENTWISEFUSION_H
#define MC2_COMPILER_TRANSFORMS_ELEMENTWISEFUSION_H

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mc2 {

/// Bodies are copied with every rounding in them, so no bit changes.
void fuseElementwise(mlir::func::FuncOp function);

} // namespace mc2

#endif // MC2_COMPILER_TRANSFORMS_ELEMENTWISEFUSION_H
