#include "compiler/analysis/ControlFlow.h"
#include "compiler/conversion/to_ordered/LinalgNest.h"
#include "compiler/conversion/to_ordered/Preparation.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;

namespace mc2 {

void orderAssertions(func::FuncOp function) {
  for (cf::AssertOp op : getProgramOps<cf::AssertOp>(function)) {
    Emitter(op).require(op.getArg(), escapeMessage(op.getMsg()), {});
    op.erase();
  }
}

static Value areAllTrue(TensorBuilder &b, Value flags) {
  if (rankOf(flags) == 0)
    return tensor::ExtractOp::create(b, flags, ValueRange());
  Type truth = b.getI1Type();
  Value init = b.fill({}, b.getBoolAttr(true)), out = b.empty({}, truth);
  auto all = MapOp::create(
      b, out.getType(), flags, init, out,
      b.getAffineMapArrayAttr(b.getMultiDimIdentityMap(rankOf(flags))));
  b.fill(all.getRegion(), {truth, truth}, [&](ValueRange both) {
    YieldOp::create(b, arith::AndIOp::create(b, both[0], both[1]).getResult());
  });
  return tensor::ExtractOp::create(b, all.getResult(0), ValueRange());
}

static LogicalResult hoist(cf::AssertOp assertion) {
  auto op = dyn_cast<linalg::LinalgOp>(assertion->getParentOp());
  if (!op ||
      (op.getNumReductionLoops() != 0 && isCarried(op, assertion.getArg())))
    return assertion.emitOpError()
           << "cannot be checked in the body of "
           << assertion->getParentOp()->getName()
           << "; compute the condition there, and assert it outside";
  if (failed(LinalgNest::verify(op)))
    return failure();
  TensorBuilder b(op);
  b.setLoc(assertion.getLoc());
  bool hasFailed = false;
  LinalgNest nest(b, op, hasFailed);
  Loops loops =
      nest.filterUsed(loopRange(0, op.getNumLoops()), assertion.getArg());
  b.require(areAllTrue(b, nest.materialize(assertion.getArg(), loops)),
            escapeMessage(assertion.getMsg()), {});
  assertion.erase();
  return failure(hasFailed);
}

LogicalResult hoistAssertions(func::FuncOp function) {
  return failure(
      function.walk([](cf::AssertOp op) -> WalkResult { return hoist(op); })
          .wasInterrupted());
}

} // namespace mc2
