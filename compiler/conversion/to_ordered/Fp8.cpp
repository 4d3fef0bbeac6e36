// No target computes in fp8, so a kernel holds such elements as their bits.
// Conversions become integer arithmetic, which every back end has.
#include "compiler/conversion/to_ordered/Preparation.h"
#include "dialects/mc2/AttributeNames.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Linalg/Transforms/Transforms.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::arith;

namespace mc2 {

static bool holdsFp8(Type type) {
  return isa<Float8E4M3FNType, Float8E5M2Type>(getElementTypeOrSelf(type));
}

static Type asBytes(Type type) {
  Type byte = IntegerType::get(type.getContext(), 8);
  auto shaped = dyn_cast<ShapedType>(type);
  return !holdsFp8(type) ? type : shaped ? shaped.clone(byte) : byte;
}

namespace {

/// Scalar code for one format.
class Codec {
public:
  Codec(ImplicitLocOpBuilder &b, Type format)
      : b(b), isE5M2(isa<Float8E5M2Type>(format)) {}

  Value decode(Value byte) {
    Value bits = ExtUIOp::create(b, b.getI16Type(), byte);
    // e5m2 is the upper half of an f16.
    if (isE5M2)
      return widenHalf(with<ShLIOp>(bits, 8));
    // e4m3 fits into an f16 too, subnormals included, but for the bias.
    Value magnitude = with<AndIOp>(bits, 0x7F);
    Value sign = with<ShLIOp>(with<AndIOp>(bits, 0x80), 8);
    Value half =
        SelectOp::create(b, isAbove(magnitude, 0x7E), like(bits, 0x7E00),
                         OrIOp::create(b, sign, with<ShLIOp>(magnitude, 7)));
    return MulFOp::create(b, widenHalf(half), real(256));
  }

  /// Rounds to nearest even. What is too large becomes infinite in e5m2, and
  /// NaN in e4m3, which has no infinity.
  Value encode(Value value) {
    int64_t kept = isE5M2 ? 2 : 3, bias = isE5M2 ? 15 : 7, dropped = 23 - kept;
    Value bits = BitcastOp::create(b, b.getI32Type(), value);
    Value magnitude = with<AndIOp>(bits, 0x7FFFFFFF);
    Value isOdd = with<AndIOp>(with<ShRUIOp>(magnitude, dropped), 1);
    Value normal = with<ShRUIOp>(
        with<AddIOp>(AddIOp::create(b, magnitude, isOdd),
                     (1 << (dropped - 1)) - 1 - ((127 - bias) << 23)),
        dropped);
    // The anchor's last place is that of a subnormal, so the addition rounds.
    int64_t anchor = (128 - bias + dropped) << 23;
    Value sum = AddFOp::create(
        b, BitcastOp::create(b, b.getF32Type(), magnitude),
        real(std::bit_cast<float>(static_cast<uint32_t>(anchor))));
    Value subnormal =
        with<SubIOp>(BitcastOp::create(b, b.getI32Type(), sum), anchor);
    Value finite = SelectOp::create(
        b, isAbove(magnitude, ((128 - bias) << 23) - 1), normal, subnormal);
    Value code = OrIOp::create(b, with<AndIOp>(with<ShRUIOp>(bits, 24), 0x80),
                               with<MinUIOp>(finite, isE5M2 ? 0x7C : 0x7F));
    return TruncIOp::create(b, b.getI8Type(),
                            SelectOp::create(b, isAbove(magnitude, 0x7F800000),
                                             like(bits, isE5M2 ? 0x7E : 0x7F),
                                             code));
  }

private:
  Value like(Value other, int64_t value) {
    return ConstantIntOp::create(b, other.getType(), value);
  }
  Value real(float value) {
    return ConstantOp::create(b, b.getF32FloatAttr(value));
  }
  template <typename Op>
  Value with(Value left, int64_t right) {
    return Op::create(b, left, like(left, right));
  }
  Value isAbove(Value left, int64_t right) {
    return CmpIOp::create(b, CmpIPredicate::ugt, left, like(left, right));
  }
  Value widenHalf(Value bits) {
    Value half = BitcastOp::create(b, b.getF16Type(), bits);
    return ExtFOp::create(b, b.getF32Type(), half);
  }

  ImplicitLocOpBuilder &b;
  bool isE5M2;
};

} // namespace

static Value convertScalar(ImplicitLocOpBuilder &b, Value value, Type from,
                           Type to) {
  if (holdsFp8(from))
    value = Codec(b, from).decode(value);
  Type wide = holdsFp8(to) ? b.getF32Type() : to;
  if (value.getType() != wide)
    value =
        value.getType().getIntOrFloatBitWidth() < wide.getIntOrFloatBitWidth()
            ? ExtFOp::create(b, wide, value).getResult()
            : TruncFOp::create(b, wide, value).getResult();
  return holdsFp8(to) ? Codec(b, to).encode(value) : value;
}

static Value convert(ImplicitLocOpBuilder &b, Value value, Type from, Type to) {
  auto tensor = dyn_cast<RankedTensorType>(value.getType());
  if (!tensor)
    return convertScalar(b, value, from, to);
  Value out = tensor::EmptyOp::create(
      b, tensor::getMixedSizes(b, b.getLoc(), value), asBytes(to));
  SmallVector<AffineMap> maps(2, b.getMultiDimIdentityMap(tensor.getRank()));
  SmallVector<utils::IteratorType> loops(tensor.getRank(),
                                         utils::IteratorType::parallel);
  return linalg::GenericOp::create(
             b, out.getType(), value, out, maps, loops,
             [&](OpBuilder &inner, Location location, ValueRange elements) {
               ImplicitLocOpBuilder body(location, inner);
               linalg::YieldOp::create(
                   body, convertScalar(body, elements.front(), from, to));
             })
      .getResult(0);
}

static bool touchesFp8(Operation *op) {
  return llvm::any_of(op->getOperandTypes(), holdsFp8) ||
         llvm::any_of(op->getResultTypes(), holdsFp8);
}

static LogicalResult verifyOnlyMoves(Operation *op) {
  if (auto narrowing = dyn_cast<TruncFOp>(op))
    if (auto mode = narrowing.getRoundingmode();
        mode && mode != RoundingMode::to_nearest_even)
      return op->emitOpError() << "rounds " << stringifyRoundingMode(*mode)
                               << ", but the contract rounds to nearest even";
  StringRef name = op->getName().getStringRef();
  if (isa<ExtFOp, TruncFOp, BitcastOp, SelectOp, ConstantOp, func::ReturnOp,
          linalg::LinalgOp, linalg::YieldOp>(op) ||
      name.starts_with("tensor.") || name.starts_with("scf.") ||
      name == "shard.all_gather")
    return success();
  return op->emitOpError("computes in fp8, which kernels only move and "
                         "convert; widen its operands with arith.extf");
}

/// The manifest still has the true types.
static LogicalResult retypeSignature(func::FuncOp function) {
  for (BlockArgument argument : function.getArguments()) {
    if (!holdsFp8(argument.getType()))
      continue;
    unsigned index = argument.getArgNumber();
    auto tensor = dyn_cast<RankedTensorType>(argument.getType());
    if (!tensor || tensor.getRank() == 0 ||
        function.getArgAttr(index, attr::defaultValue))
      return emitError(argument.getLoc(),
                       "an argument in fp8 cannot be a scalar, or have a "
                       "default; take it in f32");
    function.setArgAttr(index, attr::element,
                        TypeAttr::get(tensor.getElementType()));
  }
  for (auto [index, type] : llvm::enumerate(function.getResultTypes()))
    if (holdsFp8(type))
      function.setResultAttr(index, attr::element,
                             TypeAttr::get(getElementTypeOrSelf(type)));
  function.setType(FunctionType::get(
      function.getContext(),
      llvm::map_to_vector(function.getArgumentTypes(), asBytes),
      llvm::map_to_vector(function.getResultTypes(), asBytes)));
  return success();
}

static TypedAttr bitsOf(TypedAttr constant) {
  Type type = asBytes(constant.getType());
  if (auto elements = dyn_cast<DenseElementsAttr>(constant))
    return elements.bitcast(getElementTypeOrSelf(type));
  auto number = dyn_cast<FloatAttr>(constant);
  return number ? IntegerAttr::get(type, number.getValue().bitcastToAPInt())
                : TypedAttr();
}

LogicalResult holdFp8AsBytes(func::FuncOp function) {
  // The body of a named op is implied by its types, so it could not change.
  IRRewriter rewriter(function.getContext());
  function.walk([&](linalg::LinalgOp op) {
    rewriter.setInsertionPoint(op);
    if (touchesFp8(op))
      std::ignore = linalg::generalizeNamedOp(rewriter, op);
  });

  struct Conversion {
    Operation *op;
    Type from, to;
  };
  SmallVector<Conversion> conversions;
  WalkResult outcome = function.walk([&](Operation *op) -> WalkResult {
    if (!touchesFp8(op))
      return success();
    if (isa<ExtFOp, TruncFOp, BitcastOp>(op))
      conversions.push_back({op, getElementTypeOrSelf(op->getOperand(0)),
                             getElementTypeOrSelf(op->getResult(0))});
    if (auto constant = dyn_cast<ConstantOp>(op)) {
      TypedAttr bits = bitsOf(constant.getValue());
      if (!bits)
        return op->emitOpError("is in fp8, and must be a number or `dense`");
      constant.setValueAttr(bits);
    }
    return verifyOnlyMoves(op);
  });
  if (outcome.wasInterrupted() || failed(retypeSignature(function)))
    return failure();

  function.walk([](Block *block) {
    for (Value argument : block->getArguments())
      argument.setType(asBytes(argument.getType()));
    for (Operation &op : *block)
      for (Value result : op.getResults())
        result.setType(asBytes(result.getType()));
  });
  for (auto [op, from, to] : conversions) {
    ImplicitLocOpBuilder b(op->getLoc(), op);
    Value operand = op->getOperand(0);
    rewriter.replaceOp(op, isa<BitcastOp>(op) ? operand
                                              : convert(b, operand, from, to));
  }
  return success();
}

} // namespace mc2
