// Views of buffers as matrices.
#ifndef MC2_COMPILER_BUILDER_MATRICES_H
#define MC2_COMPILER_BUILDER_MATRICES_H

#include "compiler/builder/Emitter.h"
#include "dialects/mc2/MatmulForms.h"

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

/// Returns the allocation or the argument that `buffer` is a view of.
mlir::Value skipViews(mlir::Value buffer);

/// How many operands of `op`, and of the ops in it, are `buffer` or a view of
/// it.
int countUsesOfMemory(mlir::Operation *op, mlir::Value buffer);

/// Whether one of `extrasAsMatrices` has a single element for each row.
bool isColumn(mlir::Value extra);
/// The extras of an op that has a form: matrices, vectors that apply to every
/// row, and matrices of one column.
Values extrasAsMatrices(Emitter &b, ReduceOp op, bool vectorIsColumn = false);

/// Fails the call if a sum of so many products of int8 could overflow.
void requireExactInt8Sum(Emitter &b, Index terms);

} // namespace mc2

#endif // MC2_COMPILER_BUILDER_MATRICES_H
