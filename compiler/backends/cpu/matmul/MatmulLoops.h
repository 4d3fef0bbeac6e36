// The loops of a matmul around its micro-kernel.
#ifndef MC2_COMPILER_BACKENDS_CPU_MATMUL_MATMULLOOPS_H
#define MC2_COMPILER_BACKENDS_CPU_MATMUL_MATMULLOOPS_H

#include "compiler/backends/cpu/matmul/Finish.h"
#include "compiler/backends/cpu/matmul/MicroKernel.h"

namespace mc2::cpu {

/// How weights that `step` multiplies are packed.
PanelLayout choosePanelLayout(CpuEmitter &b, mlir::Region &step,
                              mlir::TypedAttr init);

/// An `mc2k.matmul`, with the addresses of its operands.
struct Matmul {
  MatmulScheduleAttr schedule;
  Arithmetic arithmetic;
  LhsRows lhs;
  Weights weights;
  /// The packed weights, or null to pack them on the way.
  Pointer packedWeights;
  /// If the weights are integers. The layout is then that of a dequantised
  /// step.
  std::optional<Scales> scales;
  /// The range of the weights' columns to compute. It starts at a panel.
  Index column, columns;
  /// For int8, a chain over words of terms.
  mlir::Value plan;

  // Either: the plan's partial results are the outcome, ...
  /// Rows x results x columns.
  std::optional<Strided> partials;
  /// A `!mc2.parts` with the accumulators of a cut leaf, if the plan has one.
  mlir::Value seed;

  // ... or: the plan leaves one sum, to be finished.
  std::optional<Finish> finish;
  /// Each row's place in the result, unless it is the same as in `lhs`.
  std::optional<Pointer> resultRows;
};

/// Works through blocks of rows. A block is packed once; threads then share out
/// the panels. A step of a panel stays in the first-level cache while all the
/// block's rows pass it, and each thread's stack stays in the second.
void emitMatmulLoops(CpuEmitter &b, const Matmul &matmul);

} // namespace mc2::cpu

#endif // MC2_COMPILER_BACKENDS_CPU_MATMUL_MATMULLOOPS_H
