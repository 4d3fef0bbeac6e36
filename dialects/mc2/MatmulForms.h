// Recognises the reductions that are matmuls, from their maps and regions.
#ifndef MC2_DIALECTS_MC2_MATMULFORMS_H
#define MC2_DIALECTS_MC2_MATMULFORMS_H

#include "dialects/mc2/Ops.h"

namespace mc2 {

/// Whether `region` needs nothing from outside but constants.
bool isClosed(mlir::Region &region);

/// Whether the regions add up the products of two i8 from 0, in i32.
bool isInt8Dot(mlir::Region &step, mlir::Region &combine, mlir::TypedAttr init);

/// Checks that tensor cores can multiply elements of these types.
mlir::LogicalResult verifyTensorCoreTypes(mlir::Operation *op,
                                          mlir::TypeRange factors);

/// Checks that the regions are those of a plain matmul. Tensor cores take the
/// place of `step`, so anything else in it would be lost.
mlir::LogicalResult verifyTensorCoreRegions(mlir::Region &step,
                                            mlir::Region &combine,
                                            mlir::TypedAttr init);

/// Whether a matmul kernel can compute `op`: the left input ends in the reduced
/// loop, and only the right one has the loop that the result ends in.
bool isMatmul(ReduceOp op);

/// The shapes of `mc2.reduce` that can be seen as matrices, and so be cut into
/// the tiles of a collective.
enum class ReduceForm {
  /// `out[..., n] = sum over k of lhs[..., k], rhs[k, n]`
  Matmul,
  /// The same with `rhs[n, k]`.
  TransposedMatmul,
  /// `out[...] = sum over ranks of in[...]`
  RankSum,
};

/// Each extra must be a row, a column of a matrix, or indexed like the result.
std::optional<ReduceForm> classify(ReduceOp op);

/// Whether that extra has an element for each row of a matrix.
bool isColumn(ReduceOp op, unsigned extra);

} // namespace mc2

#endif // MC2_DIALECTS_MC2_MATMULFORMS_H
