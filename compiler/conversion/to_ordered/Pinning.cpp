#include "compiler/conversion/to_ordered/Pinning.h"

#include "compiler/analysis/ControlFlow.h"
#include "dialects/mc2/AttributeNames.h"
#include "dialects/mc2/ScalarOps.h"

#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Affine/Utils.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/Matchers.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/ScopedPrinter.h"

#include <numbers>

using namespace mlir;
using namespace mlir::arith;

namespace mc2 {

static std::optional<Routine> findRoutine(Operation *op) {
  if (isa<math::PowFOp>(op))
    return Routine::Pow;
  if (!isa_and_nonnull<math::MathDialect>(op->getDialect()))
    return std::nullopt;
  return symbolizeRoutine(op->getName().stripDialect());
}

Value Pinner::refuse(Operation *op, const Twine &reason) {
  if (!std::exchange(hasFailed, true))
    op->emitOpError() << reason;
  // Keeps the IR in one piece until the pass gives up.
  Type type = getElementTypeOrSelf(op->getResult(0));
  return UnrealizedConversionCastOp::create(b, type, ValueRange()).getResult(0);
}

/// Ops that are not built from the pinned form of their operands. Null for
/// others.
Value Pinner::pinLeaf(Operation *op) {
  Type type = op->getResult(0).getType();
  APFloat number(0.0);
  bool isConstant = isa<ConstantOp>(op) && isElementType(type);
  if (isConstant && (!isa<FloatType>(type) || type.isF64()))
    return b.clone(*op)->getResult(0);
  // Front ends write many constants in f64, and narrow them.
  if (isa<TruncFOp>(op) || isConstant) {
    if (!isElementType(type) ||
        !matchPattern(isConstant ? op->getResult(0) : op->getOperand(0),
                      m_ConstantFloat(&number)))
      return nullptr;
    bool isInexact = false;
    number.convert(cast<FloatType>(type).getFloatSemantics(),
                   APFloat::rmNearestTiesToEven, &isInexact);
    Value wide = b.constant(number.convertToFloat());
    return type.isF32() ? wide : b.round(wide, type);
  }
  if (op->getName().getStringRef() == "linalg.index")
    return position(op->getAttrOfType<IntegerAttr>("dim").getInt());
  if (isa<ShareSizeOp, TotalSizeOp>(op))
    return op->getResult(0);
  auto dim = dyn_cast<tensor::DimOp>(op);
  if (!dim)
    return nullptr;
  std::optional<int64_t> axis = dim.getConstantIndex();
  if (!axis || *axis < 0 || *axis >= dim.getSource().getType().getRank())
    return refuse(op, "needs a constant dimension that its tensor has");
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPoint(b.getBlock()->getParentOp());
  return tensor::DimOp::create(b, dim.getSource(), *axis);
}

Value Pinner::pin(Value source) {
  if (Value pinned = known.lookupOrNull(source))
    return pinned;
  Operation *op = source.getDefiningOp();
  if (!op || isa<TensorType>(source.getType()) || isControlFlow(op))
    return source;
  Location outer = b.getLoc();
  b.setLoc(op->getLoc());
  Value pinned = pinLeaf(op);
  if (!pinned)
    pinned =
        apply(op, llvm::map_to_vector(op->getOperands(), [&](Value operand) {
                return pin(operand);
              }));
  if (op->hasAttr(attr::meant) && pinned.getDefiningOp())
    pinned.getDefiningOp()->setAttr(attr::meant, b.getUnitAttr());
  b.setLoc(outer);
  known.map(source, pinned);
  return pinned;
}

/// `op` on widened operands, with a result of `type`. Null if it is unknown.
Value Pinner::applyWide(Operation *op, ValueRange x, Type type) {
  if (std::optional<Routine> routine = findRoutine(op))
    return b.routine(*routine, x);
  auto isNan = [&](Value value) -> Value {
    return CmpFOp::create(b, CmpFPredicate::UNO, value, value);
  };
  auto magnitudeIs = [&](CmpFPredicate predicate) -> Value {
    Value magnitude = math::AbsFOp::create(b, x[0]);
    return CmpFOp::create(b, predicate, magnitude,
                          b.constant(std::numeric_limits<float>::infinity()));
  };
  // LLVM's maxnum may return either zero.
  auto ignoringNan = [&](Value extreme) -> Value {
    Value unlessSecond = SelectOp::create(b, isNan(x[1]), x[0], extreme);
    return SelectOp::create(b, isNan(x[0]), x[1], unlessSecond);
  };
  return TypeSwitch<Operation *, Value>(op)
      .Case<ExtFOp, TruncFOp, RoundOp>([&](auto) -> Value {
        if (x[0].getType() == type)
          return x[0];
        // From f64 to 16 bits this rounds twice, as PyTorch does.
        return type.isF64() ? ExtFOp::create(b, type, x[0]).getResult()
                            : TruncFOp::create(b, type, x[0]).getResult();
      })
      .Case([&](func::CallOp call) {
        return func::CallOp::create(b, call.getCallee(), type, x).getResult(0);
      })
      .Case([&](MaxNumFOp) {
        return ignoringNan(MaximumFOp::create(b, x[0], x[1]));
      })
      .Case([&](MinNumFOp) {
        return ignoringNan(MinimumFOp::create(b, x[0], x[1]));
      })
      .Case([&](math::ClampFOp) {
        return MinimumFOp::create(b, MaximumFOp::create(b, x[0], x[1]), x[2]);
      })
      .Case([&](math::CopySignOp) {
        // The sign of a NaN differs between CPUs.
        return math::CopySignOp::create(b, x[0], b.round(x[1], type));
      })
      .Case([&](math::IsNaNOp) { return isNan(x[0]); })
      .Case([&](math::IsInfOp) { return magnitudeIs(CmpFPredicate::OEQ); })
      .Case([&](math::IsFiniteOp) { return magnitudeIs(CmpFPredicate::OLT); })
      .Case([&](math::RsqrtOp) {
        Value root = math::SqrtOp::create(b, x[0]);
        return DivFOp::create(b, ConstantOp::create(b, b.getFloatAttr(type, 1)),
                              root);
      })
      .Case([&](math::Exp2Op) {
        return b.routine(Routine::Pow, {b.constant(2), x[0]});
      })
      .Case([&](math::FPowIOp) {
        return b.routine(Routine::Pow, {x[0], SIToFPOp::create(b, type, x[1])});
      })
      .Case([&](math::Log10Op) {
        Value logarithm = b.routine(Routine::Log, x);
        return DivFOp::create(b, logarithm,
                              b.constant(std::numbers::ln10_v<float>));
      })
      .Case([&](math::TanOp) {
        Value sine = b.routine(Routine::Sin, x);
        return DivFOp::create(b, sine, b.routine(Routine::Cos, x));
      })
      .Case([&](MathOp math) { return b.routine(math.getRoutine(), x); })
      .Case<CmpFOp, CmpIOp>([&](auto compare) {
        return decltype(compare)::create(b, compare.getPredicate(), x[0], x[1]);
      })
      .Case([&](affine::AffineApplyOp apply) {
        AffineMap map = apply.getMap();
        return affine::expandAffineExpr(b, b.getLoc(), map.getResult(0),
                                        x.take_front(map.getNumDims()),
                                        x.drop_front(map.getNumDims()));
      })
      .Default([&](Operation *) -> Value {
        if (!isExactKind(op))
          return nullptr;
        // Built anew, it has neither fast-math nor overflow flags.
        return b
            .OpBuilder::create(b.getLoc(), op->getName().getIdentifier(), x,
                               type)
            ->getResult(0);
      });
}

Value Pinner::apply(Operation *op, ValueRange operands) {
  for (Type each : llvm::concat<Type>(llvm::to_vector(op->getOperandTypes()),
                                      llvm::to_vector(op->getResultTypes())))
    if (!isElementType(getElementTypeOrSelf(each)) || isa<VectorType>(each))
      return refuse(op, "works on " + llvm::to_string(each) +
                            ", but kernels compute in f64, f32, bf16, f16 and "
                            "signless integers of up to 64 bits");
  Type type = getElementTypeOrSelf(op->getResult(0));
  if (isa<tensor::ExtractOp>(op))
    return tensor::ExtractOp::create(b, operands.front(),
                                     operands.drop_front());
  // PyTorch's `square` is exported as a power.
  if (isa<math::FPowIOp>(op) && type.isF64() &&
      isConstantIntValue(operands.back(), 2))
    return MulFOp::create(b, operands.front(), operands.front());
  if (usesF64(op) && !isExactInF64(op) &&
      !isa<math::RsqrtOp, MaxNumFOp, MinNumFOp, math::IsNaNOp>(op))
    return refuse(op, "has no pinned form in f64; convert its operands to f32");
  if (isa<BitcastOp>(op))
    return BitcastOp::create(b, type, finish(operands.front()));
  if (auto narrowing = dyn_cast<TruncFOp>(op))
    if (auto mode = narrowing.getRoundingmode();
        mode && mode != RoundingMode::to_nearest_even)
      return refuse(op, "rounds " + stringifyRoundingMode(*mode) +
                            ", but the contract rounds to nearest even");

  Values wide =
      llvm::map_to_vector(operands, [&](Value each) { return b.widen(each); });
  Value result =
      op->getNumResults() == 1
          ? applyWide(op, wide,
                      isa<BFloat16Type, Float16Type>(type) ? b.getF32Type()
                                                           : type)
          : nullptr;
  if (!result)
    return refuse(op,
                  "has no pinned form, so its bits could depend on the "
                  "CPU or its libm; docs/guide/programs.md lists the ops that "
                  "have one");
  return type.isF32() ? result : b.round(result, type);
}

Value Pinner::finish(Value pinned) {
  // What is only moved keeps its bits.
  Operation *op = pinned.getDefiningOp();
  if (!op || isa<RoundOp, tensor::ExtractOp>(op))
    return pinned;
  return b.round(pinned, pinned.getType());
}

} // namespace mc2
