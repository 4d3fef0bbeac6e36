// What the kernels of a matmul share.
#ifndef MC2_COMPILER_BACKENDS_CUDA_MATMUL_PROBLEM_H
#define MC2_COMPILER_BACKENDS_CUDA_MATMUL_PROBLEM_H

#include "compiler/backends/cuda/Plans.h"
#include "compiler/backends/cuda/matmul/Chunks.h"
#include "compiler/backends/cuda/schedule/Schedules.h"

namespace mc2::cuda {

/// The host makes one of these. Rows and columns are those that the op
/// computes, from 0.
class Problem {
public:
  Problem(CudaEmitter &b, kernel::MatmulOp op, mlir::Value plan);

  bool hasSourceRows() const { return rowTable && op.isPartial(); }
  /// Returns the row of `lhs` that a row is computed from.
  Index sourceRow(Index row) const;
  /// Takes terms that are widened already.
  Lanes step(const Lanes &x, const Lanes &weights, const Lanes &sums) const;
  mlir::Value combine(mlir::Value left, mlir::Value right) const;
  /// Joins a power of two of leaves along a full binary tree.
  mlir::Value combinePairwise(llvm::ArrayRef<mlir::Value> leaves) const;

  bool hasSeed() const { return seeds.has_value(); }
  /// Returns accumulators that another rank began.
  Lanes seed(Index row, Index column, int64_t lanes) const;
  /// Whether the plan's steps name its results. If not, there is one, and the
  /// last step leaves it at level 0.
  bool hasOutputs() const { return op.isPartial() && op.getPlan(); }
  /// Stores a partial result, or finishes the whole one. The lanes are
  /// neighbouring columns, and those beyond the last are dropped.
  void store(Index part, Index row, Index column, const Lanes &sums) const;

  CudaEmitter &b;
  mutable kernel::MatmulOp op;
  DevicePlan plan;
  Index rows, columns, terms;
  mlir::Type sumType;

private:
  Strided out;
  std::optional<Pointer> rowTable;
  std::optional<DeviceParts> seeds;
};

/// Completes sums as the `finish` of a matmul or a join does. See `store`.
void finish(CudaEmitter &b, mlir::Region &region, mlir::ValueRange extras,
            mlir::ValueRange outs, Index row, Index column, const Lanes &sums);

/// For many rows. Both operands are aligned, and hold no codes of weights.
void launchTiled(const Problem &problem, const Chunks &x, const Chunks &weights,
                 MatmulScheduleAttr schedule);

/// The streamed kernel is quicker if each run of so many steps is a full binary
/// tree, as it is for nearly every K above 512.
inline constexpr int64_t subtreeLeaves = 8;

/// What the streamed kernel needs beyond the problem.
struct Stream {
  Chunks x, weights;
  /// x always is.
  bool areWeightsAligned;
  /// No group may end within a chunk.
  std::optional<Scales> scales;
  mlir::Value hasFullSubtrees;
  /// No step touches more chunks.
  Index mostChunks;
};

/// For few rows, and a plan that has only leaves. A thread takes `rows` rows.
void launchStreamed(const Problem &problem, const Stream &stream, int64_t rows,
                    MatmulScheduleAttr schedule);

// The order for tensor cores has the same two kernels. Both take aligned
// operands. In the tiled one, the lines of x are the problem's rows.
void launchTensorTiled(const Problem &problem, const Chunks &x,
                       const Chunks &weights,
                       TensorMatmulScheduleAttr schedule);
void launchTensorStreamed(const Problem &problem, const Chunks &x,
                          const Chunks &weights,
                          TensorMatmulScheduleAttr schedule);

} // namespace mc2::cuda

#endif // MC2_COMPILER_BACKENDS_CUDA_MATMUL_PROBLEM_H
