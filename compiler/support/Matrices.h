// Seeing buffers, and reductions on them, as matrices.
#ifndef MC2_COMPILER_SUPPORT_MATRICES_H
#define MC2_COMPILER_SUPPORT_MATRICES_H

#include "compiler/support/Emitter.h"
#include "dialects/mc2/Ops.h"

namespace mc2 {

/// A dynamic memref whose last dimension is contiguous.
mlir::MemRefType getRowsType(mlir::Type element, int64_t rank = 2);

/// Views `buffer` as a matrix by merging its leading dimensions, which the
/// runtime has checked to be evenly spaced. A vector becomes one row, or with
/// `vectorIsColumn` one column.
mlir::Value asMatrix(Emitter &b, mlir::Value buffer,
                     bool vectorIsColumn = false);

/// A range of rows and columns of a matrix.
struct Window {
  Index row, rows, column, columns;
};

/// Of a vector, takes the columns alone.
mlir::Value subview(Emitter &b, mlir::Value matrix, const Window &window);

/// Of a vector, takes those elements.
mlir::Value selectRows(Emitter &b, mlir::Value buffer, Index row, Index rows);

/// How many operands of `op`, and of the ops in it, are `buffer` or a view of
/// it.
int countUsesOfMemory(mlir::Operation *op, mlir::Value buffer);

/// Whether the regions add up the products of two i8 from 0, in i32.
bool isInt8Dot(mlir::Region &step, mlir::Region &combine, mlir::TypedAttr init);

/// Whether register tiles can compute `op`: the left input ends in the reduced
/// loop, and only the right one has the loop that the result ends in.
bool isMatrixProduct(ReduceOp op);

/// The shapes of `mc2.reduce` that can be seen as matrices, and so be cut into
/// the tiles of a collective.
enum class ReduceForm {
  /// `out[..., n] = sum over k of lhs[..., k], rhs[k, n]`
  Product,
  /// The same with `rhs[n, k]`.
  TransposedProduct,
  /// `out[...] = sum over ranks of in[...]`
  RankSum,
};

/// Each extra must be a row, a column of a matrix, or indexed like the result.
std::optional<ReduceForm> classify(ReduceOp op);

/// Whether that extra has an element for each row of a matrix.
bool isColumn(ReduceOp op, unsigned extra);
/// The same for one of `extrasAsMatrices`.
bool isColumn(mlir::Value extra);
/// The extras of an op that has a form: matrices, vectors that apply to every
/// row, and matrices of one column.
Values extrasAsMatrices(Emitter &b, ReduceOp op, bool vectorIsColumn = false);

/// Whether only products read what `op` gives, as their KxN weights. They then
/// decode what they need, and the whole is never stored.
bool feedsOnlyProducts(DecodeOp op);

} // namespace mc2

#endif // MC2_COMPILER_SUPPORT_MATRICES_H
