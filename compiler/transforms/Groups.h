// Loops over counted groups of rows, on buffers.
#ifndef MC2_COMPILER_TRANSFORMS_GROUPS_H
#define MC2_COMPILER_TRANSFORMS_GROUPS_H

#include "compiler/builder/TensorBuilder.h"

namespace mc2 {

/// See `mc2.count_rows`.
Index countRows(Emitter &b, mlir::Value counts);

/// Fails the call unless the counts of `op` add up to its rows.
void requireCountsFit(Emitter &b, GroupedMatmulIntoOp op);

/// Does the work of `op` for some of its rows: an `mc2.reduce` for each group.
void emitGroupMatmuls(TensorBuilder &b, GroupedMatmulIntoOp op, Index row,
                      Index rows);

} // namespace mc2

#endif // MC2_COMPILER_TRANSFORMS_GROUPS_H
