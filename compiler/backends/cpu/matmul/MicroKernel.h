// The micro-kernel, which runs one step of a plan in registers.
#ifndef MC2_COMPILER_BACKENDS_CPU_MATMUL_MICROKERNEL_H
#define MC2_COMPILER_BACKENDS_CPU_MATMUL_MICROKERNEL_H

#include "compiler/backends/cpu/matmul/InPlace.h"
#include "compiler/backends/cpu/matmul/Quantized.h"

namespace mc2::cpu {

/// What a matmul computes.
struct Arithmetic {
  mlir::Region *step, *combine;
  mlir::TypedAttr init;
  PanelLayout layout;
};

/// The weights of the next step, wherever they lie: `runs` times four cache
/// lines. All distances are in bytes.
struct Lookahead {
  static constexpr int64_t linesPerRun = 4;
  static Lookahead contiguous(Pointer first, Index bytes);

  Pointer first;
  Index runs;
  /// From run to run, and from line to line within one.
  Index advance, spacing;
};

/// One step of a plan, for a run of rows and one panel.
struct MicroKernelCall {
  /// At least 1.
  Index rows;
  /// The step's packed left operand.
  Pointer lhs;
  /// The row group of the panel in which the step begins.
  Pointer rhs;
  /// The step's terms, counted from that group.
  Index begin, end;
  /// Accumulators to continue, or null to start afresh.
  Rows start;
  /// The stack at the step's level. Its rows are a panel wide.
  Pointer stack;
  Index levelStride;
  Index merges;
  Rows result;
  /// In place of `rhs`: integers, which are dequantised in registers.
  std::optional<Codes> codes;
  /// Or floats that are not packed.
  std::optional<InPlace> inPlace;
  /// With it, `rows` counts panels, which lie so many bytes apart, and which
  /// all meet the first row of `lhs`. Each has a row of the tile.
  std::optional<Index> panelPitch;
  /// With it, `unrollFromRows` or more rows run in unrolled loops, which
  /// prefetch this.
  std::optional<Lookahead> lookahead;
  /// 1 if the next step's weights follow `rhs`, for fewer rows to prefetch.
  /// What follows a thread's scratch is another thread's, which prefetching
  /// would steal.
  Index hasNextStep = 0;
};

/// For more rows than this, it pays to dequantise a step once, into the cache.
inline constexpr int64_t mostRowsOnCodes = 2;

enum class Instruction {
  /// The step region, on a widened left operand.
  Step,
  /// The bf16 dot product, on a paired one.
  Bf16Dot,
  /// Four products of int8 in each word, without and with the CPU's own.
  Int8,
  Int8Dot,
};

/// Covers the rows with tiles of accumulators that stay in registers.
void emitMicroKernel(CpuEmitter &b, const Arithmetic &arithmetic,
                     Instruction instruction, const MicroKernelCall &call);

} // namespace mc2::cpu

#endif // MC2_COMPILER_BACKENDS_CPU_MATMUL_MICROKERNEL_H
