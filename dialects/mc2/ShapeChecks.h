// What the dialect's ops share in their verifiers.
#ifndef MC2_DIALECTS_MC2_SHAPECHECKS_H
#define MC2_DIALECTS_MC2_SHAPECHECKS_H

#include "dialects/mc2/Ops.h"

namespace mc2 {

/// Whether two sizes are known to differ.
inline bool differ(int64_t left, int64_t right) {
  return mlir::ShapedType::isStatic(left) &&
         mlir::ShapedType::isStatic(right) && left != right;
}

/// Checks that `other`, unless it is null, has the element type of `model`.
mlir::LogicalResult verifyElementType(mlir::Operation *op,
                                      mlir::ShapedType model,
                                      llvm::StringRef name,
                                      mlir::ShapedType other,
                                      llvm::StringRef modelName = "x");

/// Checks that `op` sums over ranks with both of these, or has neither.
mlir::LogicalResult verifyAcross(mlir::Operation *op, mlir::Value comm,
                                 std::optional<Collective> collective);

/// How the first dimension of a result relates to that of its input.
enum class RowChange { Same, Scattered, Gathered };

/// Checks that `y` has the element type and the dimensions of `x`, but for what
/// `rows` allows. The last dimension is skipped unless `sameColumns`.
mlir::LogicalResult verifyResultShape(mlir::Operation *op, mlir::ShapedType x,
                                      mlir::ShapedType y, RowChange rows,
                                      bool sameColumns);

/// An operand or result, with a letter for each dimension. `*` at the start
/// stands for any number of them, and `?` for one that is tied to no other.
struct Axes {
  llvm::StringRef name;
  /// Null if it is left out.
  mlir::Value value;
  llvm::StringRef letters;
};

/// Checks that dimensions with the same letter can be equal.
mlir::LogicalResult verifyAxes(mlir::Operation *op, llvm::ArrayRef<Axes> all);

/// Each letter becomes the loop at its place in `loops`.
llvm::SmallVector<Access> toAccesses(llvm::ArrayRef<Axes> all,
                                     llvm::StringRef loops);

/// The effects of an op in destination-passing style. Using a communicator
/// counts as writing to it, which keeps collectives alive and in order.
void addEffects(
    mlir::Operation *op,
    llvm::SmallVectorImpl<mlir::MemoryEffects::EffectInstance> &effects);

mlir::LogicalResult verifyTensorsOrBuffers(mlir::Operation *op);

llvm::SmallVector<mlir::Type> elementTypes(mlir::ValueRange values);

/// Checks the types that a region takes and yields.
mlir::LogicalResult verifyRegion(mlir::Region &region, llvm::StringRef name,
                                 mlir::TypeRange arguments,
                                 mlir::TypeRange results);

// These check the regions of a reduction whose accumulator has the type `sum`.
mlir::LogicalResult verifyStep(mlir::Region &step,
                               llvm::SmallVector<mlir::Type> terms,
                               mlir::Type sum);
mlir::LogicalResult verifyCombine(mlir::Region &combine, mlir::Type sum);
mlir::LogicalResult verifyFinish(mlir::Region &finish, mlir::Type sum,
                                 mlir::ValueRange extras,
                                 mlir::ValueRange outs);

} // namespace mc2

#endif // MC2_DIALECTS_MC2_SHAPECHECKS_H
