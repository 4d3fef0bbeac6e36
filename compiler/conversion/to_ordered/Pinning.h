// Rewrites scalar code so that its bits are those of the numerics contract.
#ifndef MC2_COMPILER_CONVERSION_TO_ORDERED_PINNING_H
#define MC2_COMPILER_CONVERSION_TO_ORDERED_PINNING_H

#include "compiler/builder/TensorBuilder.h"

#include "mlir/IR/IRMapping.h"

namespace mc2 {

/// Builds, inside the body of an ordered op, the pinned form of scalar values:
/// arithmetic is in f32 and rounds where the source did, `math` ops are our
/// routines, and no flag is left. Scalar code that a value needs from outside
/// is brought along, so that none stays behind unpinned.
class Pinner {
public:
  /// `hasFailed` is set once an error has been reported.
  Pinner(TensorBuilder &b, bool &hasFailed) : b(b), hasFailed(hasFailed) {}

  void bind(mlir::Value source, mlir::Value pinned) {
    known.map(source, pinned);
  }
  mlir::Value pin(mlir::Value source);
  /// `op` on scalars, also if the source applies it to tensors.
  mlir::Value apply(mlir::Operation *op, mlir::ValueRange operands);
  /// `pinned` as an element of a result, which has no NaN but the one.
  mlir::Value finish(mlir::Value pinned);

  /// What `linalg.index` of a loop becomes.
  std::function<mlir::Value(unsigned)> position;

private:
  mlir::Value pinLeaf(mlir::Operation *op);
  mlir::Value applyWide(mlir::Operation *op, mlir::ValueRange x,
                        mlir::Type type);
  mlir::Value refuse(mlir::Operation *op, const llvm::Twine &reason);

  TensorBuilder &b;
  bool &hasFailed;
  mlir::IRMapping known;
};

} // namespace mc2

#endif // MC2_COMPILER_CONVERSION_TO_ORDERED_PINNING_H
