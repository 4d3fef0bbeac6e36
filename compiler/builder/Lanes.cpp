#include "compiler/builder/Lanes.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;
using namespace mlir::arith;

namespace mc2 {

Lanes Lanes::of(Emitter &b, int64_t count, Value scalar) {
  if (scalar.getType().isIndex())
    scalar = b.createOrFold<IndexCastOp>(b.getI64Type(), scalar);
  return {b, b.createOrFold<vector::BroadcastOp>(
                 VectorType::get(count, scalar.getType()), scalar)};
}

Lanes Lanes::countFrom(Emitter &b, int64_t count, Index first) {
  Value steps = ConstantOp::create(
      b, DenseElementsAttr::get(
             VectorType::get(count, b.getI64Type()),
             ArrayRef<int64_t>(llvm::to_vector(llvm::seq(count)))));
  return of(b, count, first) + Lanes(b, steps);
}

int64_t Lanes::size() const {
  return cast<VectorType>(vector.getType()).getNumElements();
}

Type Lanes::getElementType() const {
  return cast<VectorType>(vector.getType()).getElementType();
}

Type Lanes::with(Type element) const {
  return VectorType::get(size(), element);
}

Lanes Lanes::like(const Lanes &other) const {
  if (other.vector)
    return other;
  Type type = getElementType();
  if (isa<FloatType>(type))
    return {*b, b->splat(size(), b->getFloatAttr(type, other.real))};
  APInt value(type.getIntOrFloatBitWidth(), other.whole, /*isSigned=*/false,
              /*implicitTrunc=*/true);
  return {*b, b->splat(size(), b->getIntegerAttr(type, value))};
}

//===----------------------------------------------------------------------===//
// Conversions
//===----------------------------------------------------------------------===//

Lanes Lanes::bits() const {
  return as(b->getIntegerType(getElementType().getIntOrFloatBitWidth()));
}

Lanes Lanes::asFloat() const {
  unsigned width = getElementType().getIntOrFloatBitWidth();
  return as(width == 64   ? b->getF64Type()
            : width == 32 ? b->getF32Type()
                          : b->getF16Type());
}

Lanes Lanes::as(Type element) const {
  return {*b, b->createOrFold<BitcastOp>(with(element), vector)};
}

Lanes Lanes::to(Type element) const {
  Type from = getElementType(), type = with(element);
  bool widens = from.getIntOrFloatBitWidth() < element.getIntOrFloatBitWidth();
  if (from == element)
    return *this;
  if (from.isInteger() && element.isInteger())
    return {*b, widens ? ExtSIOp::create(*b, type, vector).getResult()
                       : TruncIOp::create(*b, type, vector).getResult()};
  if (from.isInteger())
    return {*b, SIToFPOp::create(*b, type, vector)};
  if (element.isInteger())
    return {*b, FPToSIOp::create(*b, type, vector)};
  return {*b, widens ? ExtFOp::create(*b, type, vector).getResult()
                     : TruncFOp::create(*b, type, vector).getResult()};
}

Lanes Lanes::toUnsigned(unsigned width) const {
  Type element = b->getIntegerType(width);
  if (width <= getElementType().getIntOrFloatBitWidth())
    return to(element);
  return {*b, ExtUIOp::create(*b, with(element), vector)};
}

Value Lanes::first() const { return vector::ExtractOp::create(*b, vector, 0); }

Index Lanes::firstIndex() const {
  return b->index(IndexCastOp::create(*b, b->getIndexType(), first()));
}

Value Lanes::any() const {
  return vector::ReductionOp::create(*b, vector::CombiningKind::OR, vector);
}

Value Lanes::all() const {
  return vector::ReductionOp::create(*b, vector::CombiningKind::AND, vector);
}

Lanes Lanes::collapse(function_ref<Lanes(Lanes, Lanes)> combine) const {
  int64_t half = size() / 2;
  if (half == 0)
    return *this;
  auto from = [&](int64_t lane) {
    return Lanes(*b, vector::ShuffleOp::create(
                         *b, vector, vector,
                         llvm::to_vector(llvm::seq(lane, lane + half))));
  };
  Lanes low = from(0);
  return combine(low, from(half)).collapse(combine);
}

Lanes Lanes::repeat(int64_t count) const {
  return {*b, b->createOrFold<vector::ShuffleOp>(
                  vector, vector, SmallVector<int64_t>(count, 0))};
}

//===----------------------------------------------------------------------===//
// Arithmetic
//===----------------------------------------------------------------------===//

template <typename FloatOp, typename IntegerOp>
Lanes Lanes::apply(const Lanes &left, const Lanes &right) {
  Lanes model = left.orElse(right);
  Value lhs = model.like(left).vector, rhs = model.like(right).vector;
  if (model.getElementType().isInteger())
    return {*model.b, IntegerOp::create(*model.b, lhs, rhs)};
  return {*model.b, FloatOp::create(*model.b, lhs, rhs)};
}

template <auto FloatPredicate, auto IntegerPredicate>
Lanes Lanes::compare(const Lanes &left, const Lanes &right) {
  Lanes model = left.orElse(right);
  Value lhs = model.like(left).vector, rhs = model.like(right).vector;
  if (model.getElementType().isInteger())
    return {*model.b, CmpIOp::create(*model.b, IntegerPredicate, lhs, rhs)};
  return {*model.b, CmpFOp::create(*model.b, FloatPredicate, lhs, rhs)};
}

Lanes operator+(const Lanes &left, const Lanes &right) {
  return Lanes::apply<AddFOp, AddIOp>(left, right);
}
Lanes operator-(const Lanes &left, const Lanes &right) {
  return Lanes::apply<SubFOp, SubIOp>(left, right);
}
Lanes operator*(const Lanes &left, const Lanes &right) {
  return Lanes::apply<MulFOp, MulIOp>(left, right);
}
Lanes operator/(const Lanes &left, const Lanes &right) {
  return Lanes::apply<DivFOp, DivSIOp>(left, right);
}
Lanes operator&(const Lanes &left, const Lanes &right) {
  return Lanes::apply<AndIOp, AndIOp>(left, right);
}
Lanes operator|(const Lanes &left, const Lanes &right) {
  return Lanes::apply<OrIOp, OrIOp>(left, right);
}
Lanes operator^(const Lanes &left, const Lanes &right) {
  return Lanes::apply<XOrIOp, XOrIOp>(left, right);
}
Lanes operator<<(const Lanes &left, const Lanes &right) {
  return Lanes::apply<ShLIOp, ShLIOp>(left, right);
}
Lanes operator>>(const Lanes &left, const Lanes &right) {
  return Lanes::apply<ShRUIOp, ShRUIOp>(left, right);
}
Lanes Lanes::shiftSigned(const Lanes &count) const {
  return apply<ShRSIOp, ShRSIOp>(*this, count);
}

Lanes operator<(const Lanes &left, const Lanes &right) {
  return Lanes::compare<CmpFPredicate::OLT, CmpIPredicate::slt>(left, right);
}
Lanes operator<=(const Lanes &left, const Lanes &right) {
  return Lanes::compare<CmpFPredicate::OLE, CmpIPredicate::sle>(left, right);
}
Lanes operator==(const Lanes &left, const Lanes &right) {
  return Lanes::compare<CmpFPredicate::OEQ, CmpIPredicate::eq>(left, right);
}
Lanes Lanes::isBelowUnsigned(const Lanes &limit) const {
  return compare<CmpFPredicate::OLT, CmpIPredicate::ult>(*this, limit);
}
Lanes isNan(const Lanes &x) {
  return Lanes::compare<CmpFPredicate::UNO, CmpIPredicate::ne>(x, x);
}

Lanes Lanes::operator-() const {
  if (getElementType().isInteger())
    return 0 - *this;
  return {*b, NegFOp::create(*b, vector)};
}

Lanes select(const Lanes &condition, const Lanes &ifTrue,
             const Lanes &ifFalse) {
  Lanes model = ifTrue.orElse(ifFalse);
  Value first = model.like(ifTrue).vector, second = model.like(ifFalse).vector;
  return {*model.b,
          SelectOp::create(*model.b, condition.vector, first, second)};
}

Lanes fma(const Lanes &a, const Lanes &b, const Lanes &c) {
  Lanes model = a.orElse(b);
  Values operands{model.like(a).vector, model.like(b).vector,
                  model.like(c).vector};
  return {*model.b,
          math::FmaOp::create(*model.b, operands[0], operands[1], operands[2])};
}

Lanes abs(const Lanes &x) {
  return {*x.b, math::AbsFOp::create(*x.b, x.vector)};
}

Lanes copySign(const Lanes &magnitude, const Lanes &sign) {
  return Lanes::apply<math::CopySignOp, math::CopySignOp>(magnitude, sign);
}

//===----------------------------------------------------------------------===//
// The ops of the numerics contract
//===----------------------------------------------------------------------===//

Lanes widen(const Lanes &vector, Type type) {
  if (vector.getElementType().isF32())
    return vector;
  return vector.as(type).to(vector.getEmitter().getF32Type());
}

Lanes roundTo(const Lanes &vector, Type type) {
  Emitter &b = vector.getEmitter();
  Lanes rounded(b, RoundOp::create(b, VectorType::get(vector.size(), type),
                                   vector.get()));
  return type.isF32() ? rounded : rounded.bits();
}

Lanes applyRoutine(Routine routine, ArrayRef<Lanes> operands) {
  Emitter &b = operands.front().getEmitter();
  Values values = llvm::map_to_vector(operands, std::mem_fn(&Lanes::get));
  return {b, MathOp::create(b, values.front().getType(), routine, values)};
}

Value bitcast(Emitter &b, Value vector, Type element) {
  auto type = cast<VectorType>(vector.getType());
  int64_t bits = type.getNumElements() * type.getElementTypeBitWidth();
  return b.createOrFold<vector::BitCastOp>(
      VectorType::get(bits / element.getIntOrFloatBitWidth(), element), vector);
}

} // namespace mc2
