#include "compiler/backends/cpu/matmul/Bf16Dot.h"

#include "compiler/builder/Lanes.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;

namespace mc2::cpu {

static constexpr int64_t exponentBias = 127, mantissaBits = 7,
                         infinityBits = 0x7F80;

bool isBf16Dot(Region &step, FloatAttr init) {
  auto fma = step.front().back().getOperand(0).getDefiningOp<math::FmaOp>();
  auto isWidened = [&](Value value, unsigned argument) {
    auto extend = value.getDefiningOp<arith::ExtFOp>();
    return extend && extend.getIn() == step.getArgument(argument) &&
           extend.getIn().getType().isBF16();
  };
  return init.getValue().isPosZero() && fma && isWidened(fma.getA(), 0) &&
         isWidened(fma.getB(), 1) && fma.getC() == step.getArgument(2);
}

// The state is the least magnitude minus one, so that zero wraps round to the
// top, and the greatest magnitude.

Values ExponentFloor::start() {
  return {b.splat(getLanes(), b.getI16IntegerAttr(-1)),
          b.splat(getLanes(), b.getI16IntegerAttr(0))};
}

Values ExponentFloor::update(ValueRange state, Value bits) {
  Value magnitude = (Lanes(b, bits) & 0x7FFF).get();
  return {arith::MinUIOp::create(b, state[0], (Lanes(b, magnitude) - 1).get()),
          arith::MaxUIOp::create(b, state[1], magnitude)};
}

Index ExponentFloor::finish(ValueRange state) {
  auto reduce = [&](vector::CombiningKind kind, Value lanes) {
    return b.index(arith::IndexCastUIOp::create(
        b, b.getIndexType(), vector::ReductionOp::create(b, kind, lanes)));
  };
  Index exponent = (reduce(vector::CombiningKind::MINUI, state[0]) + 1) /
                   (1 << mantissaBits);
  Value isFinite =
      reduce(vector::CombiningKind::MAXUI, state[1]) < infinityBits;
  constexpr int64_t tooLow = -1024;
  return b.select(b.both(isFinite, 0 < exponent), exponent - exponentBias,
                  tooLow);
}

Value isDotExact(Index lhsFloor, Index rhsFloor) {
  constexpr int64_t smallestNormal = -126;
  return smallestNormal <= lhsFloor + rhsFloor - 2 * mantissaBits;
}

} // namespace mc2::cpu
