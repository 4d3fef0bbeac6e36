#include "compiler/analysis/ControlFlow.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/Transforms/RegionUtils.h"

using namespace mlir;

namespace mc2 {

bool isInProgram(Operation *op) {
  Operation *parent = op->getParentOp();
  while (parent && isControlFlow(parent))
    parent = parent->getParentOp();
  return isa_and_nonnull<func::FuncOp>(parent);
}

SmallVector<Operation *> getProgram(func::FuncOp function) {
  SmallVector<Operation *> ops;
  function.getBody().walk<WalkOrder::PreOrder>([&](Operation *op) {
    ops.push_back(op);
    return isControlFlow(op) ? WalkResult::advance() : WalkResult::skip();
  });
  return ops;
}

BlockArgument asFunctionArgument(Value value) {
  auto argument = dyn_cast<BlockArgument>(value);
  return argument && isa<func::FuncOp>(argument.getOwner()->getParentOp())
             ? argument
             : nullptr;
}

SmallVector<Handover> getHandovers(Operation *op) {
  bool isYield = isa<scf::YieldOp>(op);
  Operation *owner = isYield ? op->getParentOp() : op;
  auto loop = dyn_cast<scf::ForOp>(owner);
  if (!isYield && !loop)
    return {};
  ValueRange given = isYield ? op->getOperands() : loop.getInitArgs();
  SmallVector<Handover> handovers;
  for (auto [index, value] : llvm::enumerate(given)) {
    handovers.push_back({value, owner->getResult(index)});
    if (loop)
      handovers.push_back({value, loop.getRegionIterArg(index)});
  }
  return handovers;
}

scf::ForOp getCountingLoop(OpFoldResult index) {
  auto value = dyn_cast<Value>(index);
  scf::ForOp loop = value ? scf::getForInductionVarOwner(value) : nullptr;
  return loop && loop.getInductionVar() == value &&
                 isZeroInteger(loop.getLowerBound()) &&
                 isOneInteger(loop.getStep())
             ? loop
             : nullptr;
}

void addSources(Value value, SetVector<Value> &sources) {
  Operation *op = value.getDefiningOp();
  op = op ? op : value.getParentBlock()->getParentOp();
  sources.insert_range(op->getOperands());
  getUsedValuesDefinedAbove(op->getRegions(), sources);
}

} // namespace mc2
