// The loops of maps, and of the reductions that are no matmuls.
#ifndef MC2_COMPILER_BACKENDS_CPU_ROWS_ROWLOOPS_H
#define MC2_COMPILER_BACKENDS_CPU_ROWS_ROWLOOPS_H

#include "compiler/backends/cpu/CpuEmitter.h"

namespace mc2::cpu {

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

void emitRowLoops(CpuEmitter &b, mlir::Operation *op, const RowWork &work);

} // namespace mc2::cpu

#endif // MC2_COMPILER_BACKENDS_CPU_ROWS_ROWLOOPS_H
