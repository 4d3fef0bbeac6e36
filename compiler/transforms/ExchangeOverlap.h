// The part of mc2-overlap for exchanges and grouped matmuls.
#ifndef MC2_COMPILER_TRANSFORMS_EXCHANGEOVERLAP_H
#define MC2_COMPILER_TRANSFORMS_EXCHANGEOVERLAP_H

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mc2 {

/// Makes each `mc2.exchange` a loop over phases, which takes along the matmul
/// before it and the one after it. Each `mc2.grouped_matmul_into` becomes
/// matmuls.
void overlapExchanges(mlir::func::FuncOp function);

} // namespace mc2

#endif // MC2_COMPILER_TRANSFORMS_EXCHANGEOVERLAP_H
