// The part of mc2-overlap for exchanges and grouped products.
#ifndef MC2_COMPILER_PASSES_EXCHANGEOVERLAP_H
#define MC2_COMPILER_PASSES_EXCHANGEOVERLAP_H

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mc2 {

/// Makes each `mc2.exchange` a loop over phases, which takes along the product
/// before it and the one after it. Each `mc2.grouped` becomes products.
void overlapExchanges(mlir::func::FuncOp function);

} // namespace mc2

#endif // MC2_COMPILER_PASSES_EXCHANGEOVERLAP_H
