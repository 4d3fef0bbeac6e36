// Weights that the micro-kernel reads where they lie. For few rows of x,
// packing them would take longer than the product.
#ifndef MC2_COMPILER_BACKENDS_CPU_MATMUL_INPLACE_H
#define MC2_COMPILER_BACKENDS_CPU_MATMUL_INPLACE_H

#include "compiler/backends/cpu/CpuEmitter.h"

namespace mc2::cpu {

/// A step of a whole panel of floats.
struct InPlace {
  /// For the terms from `begin` on. The columns that are `distance` further
  /// are due next.
  static InPlace ofColumns(CpuEmitter &b, const Rows &columns, Index begin,
                           Index distance);

  /// Takes a term's number, a vector's place in the panel, its weights in f32,
  /// and the tile, which it updates.
  using Body = llvm::function_ref<void(Index, int64_t, mlir::Value, Values &)>;
  /// Runs `body` on the terms of each vector in ascending order.
  Values fold(CpuEmitter &b, Index terms, const Values &tile, Body body) const;

  /// Its rows, or its columns, which are then transposed in registers.
  Rows lines;
  bool hasColumns;
  /// With each cache line that is read, the one so many elements further is
  /// prefetched.
  Index ahead;
  /// With 1, the columns there are prefetched as a few long runs of memory,
  /// which arrive faster than a piece of each.
  Index sweeps = 0;
};

/// For more rows than this, a tile and the transposed weights do not fit in the
/// registers.
inline constexpr int64_t mostRowsInPlace = 4;

} // namespace mc2::cpu

#endif // MC2_COMPILER_BACKENDS_CPU_MATMUL_INPLACE_H
