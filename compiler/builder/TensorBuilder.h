// Builds ordered ops on tensors.
#ifndef MC2_COMPILER_BUILDER_TENSORBUILDER_H
#define MC2_COMPILER_BUILDER_TENSORBUILDER_H

#include "compiler/builder/Emitter.h"
#include "dialects/mc2/Ops.h"

namespace mc2 {

using Sizes = llvm::SmallVector<mlir::OpFoldResult>;
using Loops = llvm::SmallVector<unsigned>;
using Body = llvm::function_ref<mlir::Value(mlir::ValueRange)>;

int64_t rankOf(mlir::Value tensor);
/// [begin, end)
Loops loopRange(int64_t begin, int64_t end);

/// Which ranks an op involves, and how.
struct Across {
  mlir::Value comm;
  std::optional<Collective> collective;
};

/// All but the last work on f32.
enum class Combiner { Add, Max, Min, AddIntegers };

/// An `mc2.reduce`. Its result follows the first loops. Both bodies get their
/// floats widened, and what `finish` gives is rounded.
struct Reduction {
  llvm::SmallVector<Access> inputs, extras;
  Sizes sizes;
  mlir::Type element;
  mlir::Attribute order;
  Combiner combiner = Combiner::Add;
  /// By default, it combines the accumulator with the one input.
  Body step;
  /// By default, it combines the sum with each extra.
  Body finish;
  Across across;
};

class TensorBuilder : public Emitter {
public:
  /// Builds what is to take the place of `op`.
  explicit TensorBuilder(mlir::Operation *op)
      : Emitter(op), op(op), before(op->getPrevNode()) {}

  Sizes sizesOf(mlir::Value tensor);
  /// The sizes of what a collective makes of `tensor`.
  Sizes sizesAfter(const Across &across, mlir::Value tensor);
  mlir::Value empty(const Sizes &sizes, mlir::Type element);
  /// `tensor`, indexed by the `chosen` of so many `loops`.
  Access access(mlir::Value tensor, int64_t loops, const Loops &chosen);
  /// `tensor`, indexed by the first loops.
  Access leading(mlir::Value tensor, int64_t loops);

  mlir::Value constant(float value);
  /// Leaves all but 16-bit floats as they are.
  mlir::Value widen(mlir::Value scalar);
  /// The last step before a result. It leaves integers and f64 as they are.
  mlir::Value round(mlir::Value scalar, mlir::Type type);
  mlir::Value routine(Routine routine, mlir::ValueRange operands);
  /// `acc + a * b` for the arguments (a, b, acc), or (a, acc) with b = a.
  mlir::Value fmaStep(mlir::ValueRange arguments);

  /// An `mc2.map` whose body is what `body` emits.
  mlir::Value map(llvm::ArrayRef<Access> inputs, const Sizes &sizes,
                  mlir::Type element, Body body);
  /// The same, widening the arguments and rounding the result.
  mlir::Value compute(llvm::ArrayRef<Access> inputs, const Sizes &sizes,
                      mlir::Type element, Body body);
  mlir::Value fill(const Sizes &sizes, mlir::TypedAttr value);
  using Emitter::fill;
  mlir::Value reduce(const Reduction &reduction);
  /// `out` gives the sizes and the element type. If it is a buffer, there is no
  /// result.
  mlir::Value reduceInto(const Reduction &reduction, mlir::Value out);
  mlir::Value sumOverRanks(mlir::Value x, const Across &across,
                           Combiner combiner = Combiner::Add);

  mlir::Value convert(mlir::Value tensor, mlir::Type element);
  /// Dimension i of the result is dimension `order[i]` of `tensor`.
  mlir::Value permute(mlir::Value tensor, const Loops &order);
  /// Undoes `permute` with the same order.
  mlir::Value unpermute(mlir::Value tensor, const Loops &order);
  /// Makes one dimension of `count`, from `axis` on. Of none, it makes a 1.
  mlir::Value merge(mlir::Value tensor, int64_t axis, int64_t count);
  /// Undoes `merge`.
  mlir::Value split(mlir::Value tensor, int64_t axis, const Sizes &parts);

  /// Returns `values`, cast to the types of the op's results. If the op was
  /// marked as meant, so is all that was built.
  Values finishReplacement(mlir::ValueRange values);
  /// Does the same outside of a rewrite pattern, and replaces the op.
  void replaceWith(mlir::ValueRange values);

private:
  mlir::Value combine(Combiner combiner, mlir::Value left, mlir::Value right);
  Values widenAll(mlir::ValueRange scalars);

  mlir::Operation *op, *before;
};

} // namespace mc2

#endif // MC2_COMPILER_BUILDER_TENSORBUILDER_H
