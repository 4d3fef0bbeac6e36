// Runs ops that pass rows on to each other in one parallel loop.
#ifndef MC2_COMPILER_TARGET_ROWGROUP_H
#define MC2_COMPILER_TARGET_ROWGROUP_H

#include "compiler/target/CpuEmitter.h"

namespace mc2 {

/// A norm or a softmax is several maps and reductions. Taking each row through
/// all of them keeps it in the cache, and what they hand on needs only a row of
/// memory for each thread.
class RowGroup {
public:
  /// A map, or a reduction that is no matrix product, on buffers.
  explicit RowGroup(mlir::Operation *first);

  /// Takes in the next op with effects, if it needs no other row than its own.
  bool tryAdd(mlir::Operation *op);
  mlir::Operation *getLast() const { return ops.back(); }
  /// `b` inserts before the last op. Erases the ops.
  void lower(CpuEmitter &b);

private:
  void add(mlir::Operation *op);
  bool isLocal(mlir::Value buffer) const;
  Index estimateCost(CpuEmitter &b, mlir::Operation *op) const;

  llvm::SmallVector<mlir::Operation *> ops;
  /// How many leading dimensions of each result make the rows.
  unsigned depth;
  llvm::SetVector<mlir::Value> written;
  /// The allocations and arguments that the ops use, also through views.
  llvm::DenseSet<mlir::Value> usedRoots, writtenRoots;
};

} // namespace mc2

#endif // MC2_COMPILER_TARGET_ROWGROUP_H
