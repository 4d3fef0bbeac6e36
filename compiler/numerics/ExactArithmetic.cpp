#include "compiler/Passes.h"
#include "compiler/numerics/Conversions.h"
#include "compiler/numerics/MathRoutines.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;

namespace mc2 {

#define GEN_PASS_DEF_EXACTARITHMETICPASS
#include "compiler/Passes.h.inc"

static bool isExpanded(Operation *op) {
  return isa<MathOp, RoundOp>(op) ||
         (isa<arith::ExtFOp>(op) &&
          getElementTypeOrSelf(op->getResult(0)).isF32() &&
          isa<BFloat16Type, Float16Type>(
              getElementTypeOrSelf(op->getOperand(0))));
}

static Lanes expand(Operation *op, MutableArrayRef<Lanes> operands,
                    bool convertsF16) {
  Type type = getElementTypeOrSelf(op->getResult(0));
  if (isa<RoundOp>(op))
    return expandRounding(operands.front(), type, convertsF16);
  for (Lanes &operand : operands)
    if (!operand.getElementType().isF32())
      operand = expandWidening(operand, convertsF16);
  auto math = dyn_cast<MathOp>(op);
  if (!math)
    return operands.front();
  Lanes result = expandRoutine(math.getRoutine(), operands);
  return type.isF32() ? result : expandRounding(result, type, convertsF16);
}

static LogicalResult replace(Operation *op, bool convertsF16) {
  Type type = op->getResult(0).getType();
  auto vector = dyn_cast<VectorType>(type);
  if (vector ? vector.getRank() != 1 || vector.isScalable()
             : isa<ShapedType>(type))
    return op->emitOpError()
           << "gives " << type
           << ", but only scalars and vectors of one dimension can be expanded";
  Emitter b(op);
  // A scalar goes through the same code, as a vector of one lane.
  auto operands = llvm::map_to_vector(op->getOperands(), [&](Value operand) {
    return vector ? Lanes(b, operand) : Lanes::of(b, 1, operand);
  });
  Lanes result = expand(op, operands, convertsF16);
  op->getResult(0).replaceAllUsesWith(vector ? result.get() : result.first());
  op->erase();
  return success();
}

namespace {

struct ExactArithmetic : impl::ExactArithmeticPassBase<ExactArithmetic> {
  using Base::Base;

  void runOnOperation() override {
    WalkResult result = getOperation()->walk([&](Operation *op) -> WalkResult {
      return isExpanded(op) ? replace(op, convertsF16) : success();
    });
    if (result.wasInterrupted())
      signalPassFailure();
  }
};

} // namespace

} // namespace mc2
