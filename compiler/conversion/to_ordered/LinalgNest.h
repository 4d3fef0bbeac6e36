// The loops and the body of a linalg op, from which ordered ops are cut.
#ifndef MC2_COMPILER_CONVERSION_TO_ORDERED_LINALGNEST_H
#define MC2_COMPILER_CONVERSION_TO_ORDERED_LINALGNEST_H

#include "compiler/conversion/to_ordered/Pinning.h"

#include "mlir/Dialect/Linalg/IR/LinalgInterfaces.h"

namespace mc2 {

/// What a body does to one result, if the contract has an order for it.
struct Accumulation {
  Combiner combiner;
  /// One term, or the two factors of a product.
  Values factors;

  bool isSquare() const {
    return factors.size() == 2 && factors[0] == factors[1];
  }
  bool isContraction() const { return factors.size() == 2 && !isSquare(); }
};

/// Classifies the reduction into `result` as it is written.
std::optional<Accumulation> matchAccumulation(mlir::linalg::LinalgOp op,
                                              unsigned result);

/// Whether a result's initial value or an earlier step flows into `value`.
bool isCarried(mlir::linalg::LinalgOp op, mlir::Value value);

/// Whether `tensor` is known to hold only zeros.
bool isZero(mlir::Value tensor);

class LinalgNest {
public:
  /// `b` may be at a later op than `op`.
  LinalgNest(TensorBuilder &b, mlir::linalg::LinalgOp op, bool &hasFailed);

  /// Reports an error unless loops can be made of the op's maps.
  static mlir::LogicalResult verify(mlir::linalg::LinalgOp op);

  /// The loops of a result's dimensions, without those that are a constant 0.
  Loops getResultLoops(unsigned result);
  Loops getOtherLoops(const Loops &taken);
  Sizes getSizes(const Loops &loops);
  /// States that all operands agree on each of `loops`.
  void tieSizes(const Loops &loops);
  /// Does so for the operands that are looked up, such as a convolution's
  /// input. No ordered op has them, so nothing else would tie their batch.
  void tieWindows();
  /// Those of `loops` that the body's `value` varies with.
  Loops filterUsed(const Loops &loops, mlir::Value value);

  /// A tensor, and the loop of each of its dimensions.
  struct Indexed {
    mlir::Value tensor;
    Loops loops;
  };
  /// The operand that the body's `value` is, but for exact widening.
  std::optional<Indexed> findOperand(mlir::Value value);
  /// The body's `value` as a tensor whose dimensions are `loops`.
  mlir::Value materialize(mlir::Value value, const Loops &loops);
  /// Runs the body as it is written for these results, which share their loops.
  Values fold(llvm::ArrayRef<unsigned> results);

  /// A result's initial value, and the result, with and without the dimensions
  /// that are a constant 0.
  mlir::Value getInit(unsigned result);
  mlir::Value restoreShape(mlir::Value tensor, unsigned result);

private:
  /// The block arguments and loops that some values of the body need.
  struct Needs {
    llvm::SetVector<mlir::BlockArgument> arguments;
    llvm::SmallBitVector loops;
  };
  Needs findNeeds(mlir::ValueRange values);
  std::optional<Indexed> getIndexed(mlir::BlockArgument argument);
  llvm::SmallVector<Access>
  getAccesses(llvm::ArrayRef<mlir::BlockArgument> arguments,
              const Loops &loops);
  /// `elements` are those of `getAccesses`.
  void bind(Pinner &pinner, llvm::ArrayRef<mlir::BlockArgument> arguments,
            mlir::ValueRange elements, const Loops &loops);

  TensorBuilder &b;
  mlir::linalg::LinalgOp op;
  bool &hasFailed;
};

/// The position of each of `loops` in `order`.
Loops renumber(const Loops &loops, const Loops &order);
Loops concat(Loops first, const Loops &second);

} // namespace mc2

#endif // MC2_COMPILER_CONVERSION_TO_ORDERED_LINALGNEST_H
