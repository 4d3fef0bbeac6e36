// Shape checks that the dialect's verifiers share.
#ifndef MC2_DIALECTS_MC2_SHAPECHECKS_H
#define MC2_DIALECTS_MC2_SHAPECHECKS_H

#include "mlir/IR/BuiltinTypeInterfaces.h"
#include "mlir/IR/Operation.h"

namespace mc2 {

/// Whether two sizes are known to differ.
inline bool differ(int64_t left, int64_t right) {
  return mlir::ShapedType::isStatic(left) &&
         mlir::ShapedType::isStatic(right) && left != right;
}

/// How the first dimension of a result relates to that of its input.
enum class Rows { Same, Scattered, Gathered };

/// Checks that `y` has the element type and the dimensions of `x`, but for what
/// `rows` allows. The last dimension is skipped unless `sameColumns`.
mlir::LogicalResult verifyResultShape(mlir::Operation *op, mlir::ShapedType x,
                                      mlir::ShapedType y, Rows rows,
                                      bool sameColumns);

} // namespace mc2

#endif // MC2_DIALECTS_MC2_SHAPECHECKS_H
