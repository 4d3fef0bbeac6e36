#include "compiler/conversion/to_ordered/Contractions.h"

#include "compiler/conversion/to_ordered/LinalgNest.h"

#include "mlir/IR/TypeUtilities.h"

using namespace mlir;

namespace mc2 {

Value Matrices::restore(TensorBuilder &b, Value y) const {
  y = b.split(y, rankOf(y) - 1, columns);
  return b.unpermute(hasRows ? y : b.split(y, 0, {}), order);
}

RankedTensorType Matrices::getResultType(Type element, bool isResized) const {
  SmallVector<int64_t> shape(cast<ShapedType>(x.getType()).getShape());
  shape.back() = cast<ShapedType>(w.getType()).getDimSize(transposed ? 0 : 1);
  if (isResized)
    shape.front() = ShapedType::kDynamic;
  return RankedTensorType::get(shape, element);
}

Loops moveToFront(Loops loops, unsigned position) {
  std::rotate(loops.begin(), loops.begin() + position,
              loops.begin() + position + 1);
  return loops;
}

bool isContraction(Operation *op) {
  auto nest = dyn_cast_or_null<linalg::LinalgOp>(op);
  if (!nest || op->getNumResults() != 1 || nest.getNumReductionLoops() == 0)
    return isa_and_nonnull<MatmulOp>(op);
  std::optional<Accumulation> sum = matchAccumulation(nest, 0);
  return sum && sum->isContraction();
}

/// `factor` with the dimensions `loops`, copied only if it has to be.
static Value arrange(LinalgNest &nest, Value factor, const Loops &loops) {
  std::optional<LinalgNest::Indexed> operand = nest.findOperand(factor);
  return operand && operand->loops == loops ? operand->tensor
                                            : nest.materialize(factor, loops);
}

std::optional<Matrices> asMatrices(TensorBuilder &b, Operation *product,
                                   std::optional<unsigned> front,
                                   std::string &obstacle, bool &hasFailed) {
  if (auto op = dyn_cast<MatmulOp>(product)) {
    if (op.getBias() || op.getResidual())
      obstacle = "its bias or residual would count once for each rank";
    else if (front.value_or(0) != 0)
      obstacle = "the collective does not work along its first dimension";
    else
      return Matrices{op.getX(),
                      op.getW(),
                      op.getTransposed(),
                      {b.sizesOf(op.getW())[op.getTransposed() ? 0 : 1]},
                      true,
                      loopRange(0, rankOf(op.getY())),
                      op.getOrderAttr()};
    return std::nullopt;
  }
  auto op = cast<linalg::LinalgOp>(product);
  std::optional<Accumulation> sum = matchAccumulation(op, 0);
  if (!sum || failed(LinalgNest::verify(op))) {
    hasFailed = true;
    return std::nullopt;
  }
  LinalgNest nest(b, op, hasFailed);
  Loops kept = nest.getResultLoops(0), reduced = nest.getOtherLoops(kept);
  Value left = sum->factors[0], right = sum->factors[1];
  if (std::ssize(kept) == rankOf(product->getResult(0)) && !kept.empty() &&
      nest.filterUsed({kept[front.value_or(0)]}, left).empty())
    std::swap(left, right);
  Loops rows = nest.filterUsed(kept, left),
        columns = nest.filterUsed(kept, right);
  Loops order = renumber(concat(rows, columns), kept);
  if (!isZero(op.getDpsInits().front())) {
    obstacle = "it does not start from zero";
    return std::nullopt;
  }
  if (!std::ranges::is_permutation(
          order, loopRange(0, rankOf(product->getResult(0))))) {
    obstacle = "each dimension of its result must come from just one factor";
    return std::nullopt;
  }
  if (front) {
    unsigned position = renumber({kept[*front]}, rows).front();
    rows = moveToFront(rows, position);
    order = moveToFront(order, position);
  }

  nest.tieSizes(reduced);
  std::optional<LinalgNest::Indexed> given = nest.findOperand(right);
  bool transposed =
      given && !columns.empty() && given->loops == concat(columns, reduced);
  Loops first = transposed ? columns : reduced,
        second = transposed ? reduced : columns;
  Value x = arrange(nest, left, concat(rows, reduced));
  x = b.merge(x, std::ssize(rows), std::ssize(reduced));
  Value w = arrange(nest, right, concat(first, second));
  w = b.merge(b.merge(w, 0, std::ssize(first)), 1, std::ssize(second));
  Type result = getElementTypeOrSelf(product->getResult(0));
  if (Type type = getElementTypeOrSelf(x);
      type != getElementTypeOrSelf(w) || (type != result && !result.isF32())) {
    if (!result.isF32()) {
      obstacle = "its factors are wider than its result";
      return std::nullopt;
    }
    x = b.convert(x, result);
    w = b.convert(w, result);
  }
  return Matrices{rows.empty() ? b.merge(x, 0, 0) : x,
                  w,
                  transposed,
                  nest.getSizes(columns),
                  !rows.empty(),
                  order,
                  /*tensorCores=*/nullptr};
}

} // namespace mc2
