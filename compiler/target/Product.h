// The loops of a matrix product around its register tiles.
#ifndef MC2_COMPILER_TARGET_PRODUCT_H
#define MC2_COMPILER_TARGET_PRODUCT_H

#include "compiler/target/Elementwise.h"
#include "compiler/target/RegisterTiles.h"

namespace mc2 {

/// How weights that `step` multiplies are packed.
PanelLayout choosePanelLayout(const CpuTarget &target, mlir::Region &step,
                              mlir::TypedAttr init);

struct Product {
  Arithmetic arithmetic;
  LhsRows lhs;
  Weights weights;
  /// The packed weights, or null to pack them on the way.
  Pointer packedWeights;
  /// If the weights are integers. The layout is then that of a decoded step.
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
void emitProduct(CpuEmitter &b, const Product &product);

} // namespace mc2

#endif // MC2_COMPILER_TARGET_PRODUCT_H
