// Sees a contraction of any shape as one matmul.
#ifndef MC2_COMPILER_CONVERSION_TO_ORDERED_CONTRACTIONS_H
#define MC2_COMPILER_CONVERSION_TO_ORDERED_CONTRACTIONS_H

#include "compiler/builder/TensorBuilder.h"

namespace mc2 {

/// The operands of `mc2.matmul`, and how to get from its result to another.
struct Matrices {
  mlir::Value x, w;
  bool transposed;
  /// The sizes that N stands for.
  Sizes columns;
  /// If there are no rows, one has been made up.
  bool hasRows;
  /// The result's dimension for each of those of the product.
  Loops order;
  /// The order of summation, if the product has chosen one.
  TensorCoresAttr tensorCores;

  mlir::Value restore(TensorBuilder &b, mlir::Value y) const;
  mlir::RankedTensorType getResultType(mlir::Type element,
                                       bool isResized) const;
};

Loops moveToFront(Loops loops, unsigned position);

/// `op` may be null.
bool isContraction(mlir::Operation *op);

/// Rewrites the operands of a contraction so that the result's dimension
/// `front`, if given, is the first of the rows. Otherwise sets `obstacle`.
std::optional<Matrices> asMatrices(TensorBuilder &b, mlir::Operation *product,
                                   std::optional<unsigned> front,
                                   std::string &obstacle, bool &hasFailed);

} // namespace mc2

#endif // MC2_COMPILER_CONVERSION_TO_ORDERED_CONTRACTIONS_H
