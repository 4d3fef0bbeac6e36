#include "compiler/target/Elementwise.h"

#include "dialects/mc2/Ops.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::arith;

namespace mc2 {

static constexpr int64_t f32Magnitude = 0x7FFFFFFF, f32Infinity = 0x7F800000,
                         f32QuietNan = 0x7FC00000;
/// The difference between the exponent biases of f32 and f16, in place.
static constexpr int64_t f16Rebias = int64_t{127 - 15} << 23;
/// How many more mantissa bits f32 has than f16.
static constexpr int64_t f16Shift = 13;

static int64_t lanesOf(Value vector) {
  return cast<VectorType>(vector.getType()).getNumElements();
}

static Type withElement(Value vector, Type element) {
  return cast<VectorType>(vector.getType()).clone(element);
}

Value bitcast(CpuEmitter &b, Value vector, Type element) {
  int64_t bits =
      lanesOf(vector) * getElementTypeOrSelf(vector).getIntOrFloatBitWidth();
  return b.createOrFold<vector::BitCastOp>(
      VectorType::get(bits / element.getIntOrFloatBitWidth(), element), vector);
}

static Value words(CpuEmitter &b, Value like, int64_t value) {
  return b.splat(lanesOf(like),
                 b.getI32IntegerAttr(static_cast<int32_t>(value)));
}

/// `bits < limit ? below : otherwise`, on unsigned words.
static Value ifBelow(CpuEmitter &b, Value bits, int64_t limit, Value below,
                     Value otherwise) {
  Value isBelow =
      CmpIOp::create(b, CmpIPredicate::ult, bits, words(b, bits, limit));
  return SelectOp::create(b, isBelow, below, otherwise);
}

/// Without the CPU's conversion, LLVM would call a library that we do not link.
static Value widenF16Bits(CpuEmitter &b, Value half) {
  Value sign =
      withConstant<ShLIOp>(b, withConstant<AndIOp>(b, half, 0x8000), 16);
  Value magnitude = withConstant<AndIOp>(b, half, 0x7FFF);
  Value shifted = withConstant<ShLIOp>(b, magnitude, f16Shift);
  Value normal = withConstant<AddIOp>(b, shifted, f16Rebias);
  Value special = withConstant<OrIOp>(b, shifted, f32Infinity);
  Value units =
      SIToFPOp::create(b, withElement(half, b.getF32Type()), magnitude);
  Value subnormal = bitcast(
      b,
      MulFOp::create(b, units,
                     b.splat(lanesOf(half), b.getF32FloatAttr(0x1p-24F))),
      b.getI32Type());
  Value finite = ifBelow(b, magnitude, 0x0400, subnormal, normal);
  return OrIOp::create(b, sign, ifBelow(b, magnitude, 0x7C00, finite, special));
}

Value widen(CpuEmitter &b, Value vector, Type type) {
  Type f32 = b.getF32Type();
  if (getElementTypeOrSelf(vector) == f32)
    return vector;
  if (type.isF16() && b.getTarget().convertsF16)
    return ExtFOp::create(b, withElement(vector, f32),
                          bitcast(b, vector, type));
  Value bits = ExtUIOp::create(b, withElement(vector, b.getI32Type()), vector);
  return bitcast(b,
                 type.isF16() ? widenF16Bits(b, bits)
                              : withConstant<ShLIOp>(b, bits, 16),
                 f32);
}

/// Drops the `count` low bits of each word, rounding to nearest even.
static Value roundOffBits(CpuEmitter &b, Value bits, int64_t count) {
  Value isOdd =
      withConstant<AndIOp>(b, withConstant<ShRUIOp>(b, bits, count), 1);
  Value almostHalf =
      withConstant<AddIOp>(b, bits, (int64_t{1} << (count - 1)) - 1);
  return withConstant<ShRUIOp>(b, AddIOp::create(b, almostHalf, isOdd), count);
}

static Value narrowToF16Bits(CpuEmitter &b, Value bits) {
  constexpr int64_t smallestNormal = 0x38800000, firstOverflow = 0x47800000,
                    oneHalf = 0x3F000000;
  Value sign =
      withConstant<AndIOp>(b, withConstant<ShRUIOp>(b, bits, 16), 0x8000);
  Value magnitude = withConstant<AndIOp>(b, bits, f32Magnitude);
  Value normal =
      roundOffBits(b, withConstant<SubIOp>(b, magnitude, f16Rebias), f16Shift);
  // The last place of 0.5 is that of an f16 subnormal, so the addition rounds.
  Value value = bitcast(b, magnitude, b.getF32Type());
  Value aligned =
      AddFOp::create(b, value, b.splat(lanesOf(bits), b.getF32FloatAttr(0.5F)));
  Value subnormal =
      withConstant<SubIOp>(b, bitcast(b, aligned, b.getI32Type()), oneHalf);
  Value finite = ifBelow(b, magnitude, smallestNormal, subnormal, normal);
  Value infinity = words(b, bits, 0x7C00);
  Value special =
      ifBelow(b, magnitude, f32Infinity + 1, infinity, words(b, bits, 0x7E00));
  return OrIOp::create(b, sign,
                       ifBelow(b, magnitude, firstOverflow, finite, special));
}

/// See `mc2.round`. It works on integers: to LLVM one NaN is as good as
/// another, and its conversion to bf16 flushes subnormals.
static Value round(CpuEmitter &b, Value vector, Type type) {
  Value bits = bitcast(b, vector, b.getI32Type());
  Value magnitude = withConstant<AndIOp>(b, bits, f32Magnitude);
  bits =
      ifBelow(b, magnitude, f32Infinity + 1, bits, words(b, bits, f32QuietNan));
  if (type.isF32())
    return bitcast(b, bits, type);
  if (type.isF16() && b.getTarget().convertsF16) {
    Value narrow = TruncFOp::create(b, withElement(bits, type),
                                    bitcast(b, bits, b.getF32Type()));
    return bitcast(b, narrow, b.getI16Type());
  }
  return TruncIOp::create(b, withElement(bits, b.getI16Type()),
                          type.isF16() ? narrowToF16Bits(b, bits)
                                       : roundOffBits(b, bits, 16));
}

LogicalResult verifyElementwise(Region &region) {
  auto isF32OrBit = [](Type type) { return type.isF32() || type.isInteger(1); };
  for (Operation &op : region.front().without_terminator()) {
    if (auto math = dyn_cast<ArithFastMathInterface>(op))
      if (FastMathFlagsAttr flags = math.getFastMathFlagsAttr();
          flags && flags.getValue() != FastMathFlags::none)
        return op.emitOpError() << "has " << flags
                                << ", which would let the CPU choose the bits";
    bool isExact = isa<AddFOp, SubFOp, MulFOp, DivFOp, NegFOp, MaximumFOp,
                       MinimumFOp, CmpFOp, SelectOp, ConstantOp, math::FmaOp,
                       math::AbsFOp, math::SqrtOp>(op) &&
                   llvm::all_of(op.getOperandTypes(), isF32OrBit);
    if (!isa<RoundOp>(op) && !((isExact || isa<ExtFOp>(op)) &&
                               isF32OrBit(op.getResult(0).getType())))
      return op.emitOpError(
          "cannot be lowered in a reduction, which takes IEEE "
          "operations on f32, arith.extf and mc2.round");
  }
  // A 16-bit argument may have been widened by the time that the region sees
  // it.
  Value result = cast<YieldOp>(region.front().back()).getValue();
  if (!result.getType().isF32() && !result.getDefiningOp<RoundOp>())
    return region.front().back().emitOpError(
        "must yield an f32, or what mc2.round gives");
  return success();
}

Value applyRegion(CpuEmitter &b, Region &region, ValueRange arguments) {
  IRMapping vectors;
  vectors.map(region.getArguments(), arguments);
  for (Operation &op : region.front().without_terminator()) {
    Value scalar = op.getResult(0), vector;
    if (auto constant = dyn_cast<ConstantOp>(op)) {
      vector = b.splat(lanesOf(arguments.front()), constant.getValue());
    } else if (auto extend = dyn_cast<ExtFOp>(op)) {
      vector =
          widen(b, vectors.lookup(extend.getIn()), extend.getIn().getType());
    } else if (auto rounding = dyn_cast<RoundOp>(op)) {
      vector = round(b, vectors.lookup(rounding.getValue()), scalar.getType());
    } else {
      vector = b.clone(op, vectors)->getResult(0);
      vector.setType(withElement(arguments.front(), scalar.getType()));
    }
    vectors.map(scalar, vector);
  }
  return vectors.lookup(cast<YieldOp>(region.front().back()).getValue());
}

void Finish::emit(CpuEmitter &b, Pointer sums, Index row, Index column,
                  Index columns) const {
  SmallVector<Pointer> operands{sums};
  for (const Rows &extra : extras)
    operands.push_back(extra[row] + column);
  Pointer results = out[row] + column;
  b.forEachVector(columns, [&](Index position, int64_t lanes) {
    Values arguments = llvm::map_to_vector(operands, [&](Pointer operand) {
      return (operand + position).load(lanes);
    });
    Value result = applyRegion(b, *region, arguments);
    (results + position).store(result);
  });
}

} // namespace mc2
