// The scalar regions of a reduction, applied to vectors.
#ifndef MC2_COMPILER_TARGET_ELEMENTWISE_H
#define MC2_COMPILER_TARGET_ELEMENTWISE_H

#include "compiler/target/CpuEmitter.h"

namespace mc2 {

/// Reports an error for an op in `region` that `applyRegion` does not know, or
/// whose bits could differ between CPUs.
mlir::LogicalResult verifyElementwise(mlir::Region &region);

/// Emits `region` lane by lane. A 16-bit argument may be given as its bits, or
/// already widened; a 16-bit result comes as its bits.
mlir::Value applyRegion(CpuEmitter &b, mlir::Region &region,
                        mlir::ValueRange arguments);

/// Widens a vector of `type`, held as Pointer::load gives it, to f32.
mlir::Value widen(CpuEmitter &b, mlir::Value vector, mlir::Type type);

/// Reinterprets a vector's bits as lanes of `element`.
mlir::Value bitcast(CpuEmitter &b, mlir::Value vector, mlir::Type element);

/// An integer op whose right side is `constant` in each lane.
template <typename Op>
mlir::Value withConstant(CpuEmitter &b, mlir::Value vector, int64_t constant) {
  auto type = llvm::cast<mlir::VectorType>(vector.getType());
  llvm::APInt bits(type.getElementTypeBitWidth(), constant, /*isSigned=*/false,
                   /*implicitTrunc=*/true);
  return Op::create(b, vector,
                    b.splat(type.getNumElements(),
                            b.getIntegerAttr(type.getElementType(), bits)));
}

/// The last step of a reduction: sums, with extras, become results.
struct Finish {
  mlir::Region *region;
  llvm::SmallVector<Rows> extras;
  Rows out;

  /// Finishes `columns` sums into `row` of the result, from `column` on.
  void emit(CpuEmitter &b, Pointer sums, Index row, Index column,
            Index columns) const;
};

} // namespace mc2

#endif // MC2_COMPILER_TARGET_ELEMENTWISE_H
