#include "compiler/analysis/ControlFlow.h"
#include "compiler/conversion/to_ordered/Preparation.h"
#include "dialects/mc2/AttributeNames.h"
#include "dialects/mc2/ScalarOps.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/IRMapping.h"

using namespace mlir;

namespace mc2 {

/// Returns an op within `root` that is scheduled with the other ranks' work.
static Operation *findScheduledOp(Operation *root) {
  Operation *found = nullptr;
  root->walk([&](Operation *op) {
    if (op->getName().getDialectNamespace() == "shard" ||
        isa<GroupedMatmulOp, GroupedMatmulIntoOp>(op) ||
        llvm::any_of(op->getOperandTypes(), llvm::IsaPred<CommType>))
      found = op;
  });
  return found;
}

static LogicalResult unroll(scf::ForOp loop, const Twine &reason,
                            int64_t &ops) {
  std::optional<int64_t> begin = getConstantIntValue(loop.getLowerBound()),
                         end = getConstantIntValue(loop.getUpperBound()),
                         step = getConstantIntValue(loop.getStep());
  if (!begin || !end || step.value_or(0) < 1 ||
      (loop.getUnsignedCmp() && std::min(*begin, *end) < 0))
    return loop.emitOpError()
           << reason << ", so it needs constant bounds and a positive step";
  uint64_t span = *begin < *end ? static_cast<uint64_t>(*end) - *begin : 0;
  uint64_t count =
      llvm::divideCeil(span, static_cast<uint64_t>(step.value_or(1)));
  ops +=
      static_cast<int64_t>(std::min<uint64_t>(count, maxOps)) * countOps(loop);
  if (ops > maxOps)
    return loop.emitOpError()
           << reason << ", so it is unrolled, but " << count
           << " iterations make more than " << maxOps << " ops";
  Emitter b(loop);
  Values carried = loop.getInitArgs();
  for (int64_t iteration = 0; std::cmp_less(iteration, count); ++iteration) {
    IRMapping values;
    values.map(loop.getRegionIterArgs(), carried);
    values.map(loop.getInductionVar(),
               arith::ConstantOp::create(
                   b, b.getIntegerAttr(loop.getStep().getType(),
                                       *begin + iteration * step.value_or(1))));
    for (Operation &op : loop.getBody()->without_terminator())
      if (Operation *copy = b.clone(op, values); loop->hasAttr(attr::meant))
        copy->setAttr(attr::meant, b.getUnitAttr());
    carried = llvm::map_to_vector(loop.getYieldedValues(), [&](Value next) {
      return values.lookupOrDefault(next);
    });
  }
  loop.replaceAllUsesWith(carried);
  loop.erase();
  return success();
}

static bool usesPosition(Value value, uint64_t loop) {
  SetVector<Value> sources;
  sources.insert(value);
  for (size_t next = 0; next < sources.size(); ++next) {
    Operation *op = sources[next].getDefiningOp();
    if (auto position = dyn_cast_or_null<linalg::IndexOp>(op);
        position && position.getDim() == loop)
      return true;
    if (op && !isInProgram(op))
      sources.insert_range(op->getOperands());
  }
  return false;
}

/// Keeps `op` from failing where its branch is not taken.
static void guard(Operation *op, Value condition, bool isThen) {
  Emitter b(op);
  auto replaceElsewhere = [&](OpOperand &operand, int64_t harmless) {
    Value given = operand.get();
    Value other = arith::ConstantOp::create(
        b, b.getIntegerAttr(given.getType(), harmless));
    operand.set(arith::SelectOp::create(b, condition, isThen ? given : other,
                                        isThen ? other : given));
  };
  if (isDivision(op) || isa<cf::AssertOp>(op))
    replaceElsewhere(op->getOpOperands().back(), 1);
  if (auto lookup = dyn_cast<tensor::ExtractOp>(op))
    for (OpOperand &index : lookup.getIndicesMutable())
      // The proof can follow only a position that is left as it is.
      if (auto position = index.get().getDefiningOp<linalg::IndexOp>();
          !position || usesPosition(condition, position.getDim()))
        replaceElsewhere(index, 0);
}

static void computeBothBranches(scf::IfOp branch) {
  for (Region &region : branch->getRegions())
    for (Block &block : region) {
      for (Operation &op : block.without_terminator())
        guard(&op, branch.getCondition(), &block == branch.thenBlock());
      branch->getBlock()->getOperations().splice(
          branch->getIterator(), block.getOperations(), block.begin(),
          block.back().getIterator());
    }
  Emitter b(branch);
  for (auto [index, result] : llvm::enumerate(branch.getResults()))
    result.replaceAllUsesWith(arith::SelectOp::create(
        b, branch.getCondition(), branch.thenYield().getOperand(index),
        branch.elseYield().getOperand(index)));
  branch.erase();
}

LogicalResult flattenControlFlow(func::FuncOp function) {
  int64_t ops = countOps(function);
  WalkResult result = function.walk([&](Operation *op) -> WalkResult {
    if (!isControlFlow(op))
      return success();
    auto loop = dyn_cast<scf::ForOp>(op);
    if (!isInProgram(op)) {
      if (loop)
        return unroll(loop, "is in the body of another op", ops);
      computeBothBranches(cast<scf::IfOp>(op));
      return success();
    }
    Operation *scheduled = findScheduledOp(op);
    if (!scheduled)
      return success();
    if (loop)
      return unroll(loop, "holds " + scheduled->getName().getStringRef(), ops);
    return scheduled->emitOpError(
        "cannot be in a branch, which the ranks could take differently");
  });
  return failure(result.wasInterrupted());
}

} // namespace mc2
