// The loops of maps, and of the reductions that are no matrix products.
#ifndef MC2_COMPILER_TARGET_ROWLOOPS_H
#define MC2_COMPILER_TARGET_ROWLOOPS_H

#include "compiler/target/Elementwise.h"
#include "dialects/mc2/Ops.h"

namespace mc2 {

/// A thread's room for the stack of a reduction.
inline constexpr int64_t rowStackBytes = 16 << 10;

/// The part of an op that a task computes at one go.
struct RowWork {
  /// The position in the first dimensions of the result.
  llvm::ArrayRef<Index> outer;
  /// A range of the last dimension, unless all of it is meant.
  std::optional<std::pair<Index, Index>> columns;
  /// The memory of an operand.
  llvm::function_ref<Strided(mlir::Value)> locate;
  Pointer stack;
  /// For a reduction that has a tree.
  mlir::Value plan;
};

/// Whether vector lanes run along the last dimension of the result. In the row
/// order, they run along the terms.
bool hasLanesAcrossResult(mlir::Operation *op);

void emitRows(CpuEmitter &b, mlir::Operation *op, const RowWork &work);

} // namespace mc2

#endif // MC2_COMPILER_TARGET_ROWLOOPS_H
