// What the orderings of torch-mlir's ops share.
#ifndef MC2_COMPILER_CONVERSION_TO_ORDERED_TORCHOPS_H
#define MC2_COMPILER_CONVERSION_TO_ORDERED_TORCHOPS_H

#include "compiler/builder/TensorBuilder.h"
#include "dialects/tm_tensor/Ops.h"

namespace mc2 {

/// The order of dimensions in which `axis` is the last.
Loops withLast(int64_t rank, int64_t axis);

/// Fills `body` with the pinned form of `source`, which must combine two
/// elements of the type `element`.
mlir::LogicalResult pinCombiner(TensorBuilder &b, mlir::Region &source,
                                mlir::Type element, mlir::Region &body);

/// Returns null once it has reported an error.
mlir::Value orderScatter(TensorBuilder &b, tm::ScatterOp op);

} // namespace mc2

#endif // MC2_COMPILER_CONVERSION_TO_ORDERED_TORCHOPS_H
