#include "compiler/conversion/to_ordered/LinalgNest.h"
#include "compiler/conversion/to_ordered/Patterns.h"
#include "dialects/mc2/AttributeNames.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"

using namespace mlir;

namespace mc2 {

/// `factor` as an input whose last loop stands for all of `reduced`, in
/// row-major order. With `endsReduced`, that is also its last dimension.
static Access prepareFactor(TensorBuilder &b, LinalgNest &nest, Value factor,
                            const Loops &kept, const Loops &reduced,
                            bool endsReduced) {
  auto findRun = [&](const Loops &loops) {
    return std::ranges::search(loops, reduced);
  };
  std::optional<LinalgNest::Indexed> operand = nest.findOperand(factor);
  if (!operand || findRun(operand->loops).empty() ||
      (endsReduced && operand->loops.back() != reduced.back())) {
    Loops loops = concat(nest.filterUsed(kept, factor), reduced);
    operand = {nest.materialize(factor, loops), loops};
  }
  Loops &loops = operand->loops;
  int64_t axis = findRun(loops).begin() - loops.begin();
  loops.erase(loops.begin() + axis + 1, loops.begin() + axis + reduced.size());
  return b.access(b.merge(operand->tensor, axis, std::ssize(reduced)),
                  std::ssize(kept) + 1,
                  renumber(loops, concat(kept, {reduced.front()})));
}

static Value createReduction(TensorBuilder &b, LinalgNest &nest,
                             linalg::LinalgOp op, unsigned result,
                             Accumulation sum) {
  Loops kept = nest.getResultLoops(result), reduced = nest.getOtherLoops(kept);
  auto fma = [&](ValueRange arguments) { return b.fmaStep(arguments); };
  Reduction reduction{.sizes = nest.getSizes(kept),
                      .element = getElementTypeOrSelf(op->getResult(result)),
                      .order = b.getAttr<RowAttr>(),
                      .combiner = sum.combiner};
  if (sum.factors.size() == 2)
    reduction.step = fma;
  if (sum.isSquare())
    sum.factors.pop_back();

  // Once loops are merged, only their product would be compared.
  if (reduced.size() > 1)
    nest.tieSizes(reduced);
  bool isMatmul = false;
  if (sum.isContraction()) {
    reduction.order = b.getAttr<HalvingAttr>(matmulLeaf);
    // Register tiles want the result's columns from the right factor alone.
    auto hasColumns = [&](Value factor) {
      return !kept.empty() && !nest.filterUsed({kept.back()}, factor).empty();
    };
    isMatmul = hasColumns(sum.factors[0]) != hasColumns(sum.factors[1]);
    if (isMatmul && hasColumns(sum.factors[0]))
      std::swap(sum.factors[0], sum.factors[1]);
  }
  for (Value factor : sum.factors)
    reduction.inputs.push_back(prepareFactor(
        b, nest, factor, kept, reduced, isMatmul && reduction.inputs.empty()));
  if (sum.combiner != Combiner::Add || !isZero(op.getDpsInits()[result]))
    reduction.extras = {b.leading(nest.getInit(result), std::ssize(kept) + 1)};
  return b.reduce(reduction);
}

/// Such results must come from one pass, or one would overwrite what the next
/// has yet to read. Others get a map each, which can be fused on its own.
static bool updatesArguments(linalg::LinalgOp op) {
  auto function = op->getParentOfType<func::FuncOp>();
  SmallVector<AffineMap> maps = op.getIndexingMapsArray();
  return op.getNumReductionLoops() == 0 &&
         llvm::all_equal(ArrayRef(maps).take_back(op.getNumDpsInits())) &&
         llvm::any_of(op->getUses(), [&](OpOperand &use) {
           return isa<func::ReturnOp>(use.getOwner()) &&
                  function.getResultAttr(use.getOperandNumber(),
                                         attr::overwrites);
         });
}

static Values orderNest(TensorBuilder &b, linalg::LinalgOp op,
                        bool &hasFailed) {
  LinalgNest nest(b, op, hasFailed);
  nest.tieWindows();
  Values results(op->getNumResults());
  SmallVector<unsigned> folded;
  for (unsigned result = 0; result < results.size(); ++result) {
    if (updatesArguments(op)) {
      folded.push_back(result);
      continue;
    }
    Loops kept = nest.getResultLoops(result);
    if (kept.size() == op.getNumLoops())
      results[result] = nest.materialize(
          op.getBlock()->getTerminator()->getOperand(result), kept);
    else if (std::optional<Accumulation> sum = matchAccumulation(op, result))
      results[result] = createReduction(b, nest, op, result, *sum);
    else
      folded.push_back(result);
  }
  if (!folded.empty())
    for (auto [result, value] : llvm::zip_equal(folded, nest.fold(folded)))
      results[result] = value;
  for (auto [result, value] : llvm::enumerate(results))
    value = nest.restoreShape(value, result);
  return results;
}

/// Results that follow different loops could otherwise see each other half
/// done.
static LogicalResult verifyResultsAgree(linalg::LinalgOp op) {
  SmallVector<AffineMap> maps = op.getIndexingMapsArray();
  auto results = ArrayRef(maps).take_back(op.getNumDpsInits());
  if (op.getNumReductionLoops() == 0 || llvm::all_equal(results))
    return success();
  return op.emitOpError("reduces into results with different maps; write one "
                        "op for each");
}

static Value orderSoftmax(TensorBuilder &b, linalg::SoftmaxOp op) {
  if (op->getNumResults() != 1 || !isa<Float32Type, BFloat16Type, Float16Type>(
                                      getElementTypeOrSelf(op.getInput())))
    return nullptr;
  Loops order = loopRange(0, op.getInputOperandRank());
  std::rotate(order.begin() + op.getDimension(),
              order.begin() + op.getDimension() + 1, order.end());
  return b.unpermute(createSoftmax(b, b.permute(op.getInput(), order)), order);
}

void populateLinalgPatterns(RewritePatternSet &patterns, bool &hasFailed) {
  addOrdering(patterns, orderSoftmax);
  patterns.add<OrderingPattern>(
      patterns.getContext(), [&](TensorBuilder &b, Operation *op) {
        auto nest = dyn_cast<linalg::LinalgOp>(op);
        if (!nest)
          return Values();
        hasFailed |= failed(LinalgNest::verify(nest)) ||
                     failed(verifyResultsAgree(nest));
        return hasFailed ? Values() : orderNest(b, nest, hasFailed);
      });
}

} // namespace mc2
