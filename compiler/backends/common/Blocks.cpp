#include "compiler/backends/common/Blocks.h"

using namespace mlir;

namespace mc2::blocks {

Lanes largerMagnitude(const Lanes &peak, const Lanes &x) {
  // As integers, NaNs lie above all numbers.
  Lanes earlier = peak.bits(), size = x.bits() & 0x7FFFFFFF;
  return select(earlier < size, size, earlier).asFloat();
}

Lanes quantize(const Lanes &x, const Lanes &scale) {
  Lanes steps = x / scale;
  steps = select(isNan(steps), 0, steps);
  steps = select(steps < 127, steps, 127);
  steps = select(-127 < steps, steps, -127);
  // The sum's last place counts 1, so adding rounds to the nearest integer.
  return (steps + 0x1.8p23).bits() - 0x4B400000;
}

void finish(KernelEmitter &b, kernel::BlockMatmulOp op, const Lanes &sum,
            Index row, Index panel, Index column) {
  Lanes bias =
      loadWidened(b, b.inspect(op.getBias()).at(panel) + column, sum.size());
  Pointer out = b.inspect(op.getOut()).at({row, panel}) + column;
  out.store(roundTo(sum + bias, out.getElementType()).get());
}

/// Returns the integer of a weight, as an i32. `bytes` is the size of a block.
static Lanes loadWeight(KernelEmitter &b, Pointer block, Index bytes,
                        Index term, Index column) {
  Index place = (term / quad * columns + column) * quad + term % quad;
  Index bits = bytes * 8 / (terms * columns);
  Lanes byte = Lanes(b, (block + place % bytes).load(1)).toUnsigned(32);
  auto narrow = [&](Index value) {
    return Lanes::of(b, 1, value).toUnsigned(32);
  };
  Lanes half = 1 << narrow(bits - 1);
  return (byte >> narrow(place / bytes * bits) & (half * 2 - 1)) - half;
}

void emitElement(KernelEmitter &b, kernel::BlockMatmulOp op, Index row,
                 Index column) {
  Strided x = b.inspect(op.getX()), codes = b.inspect(op.getCodes());
  Index panel = column / columns, inPanel = column % columns;
  Value zero = b.splat(1, b.getF32FloatAttr(0));
  auto addOne = [&](Index block, const Values &sum) {
    Index count = min(x.sizes[1] - block * terms, terms);
    auto load = [&](Index term) {
      return loadWidened(b, x.at(row) + (block * terms + term), 1);
    };
    Values peak = b.fold(0, count, 1, zero, [&](Index term, const Values &in) {
      return Values{largerMagnitude({b, in[0]}, load(term)).get()};
    });
    Lanes scale = scaleFor({b, peak[0]});
    Values products = b.fold(
        0, count, 1, b.splat(1, b.getI32IntegerAttr(0)),
        [&](Index term, const Values &in) {
          Lanes weight = loadWeight(b, codes.at({panel, block}), codes.sizes[2],
                                    term, inPanel);
          return Values{
              (Lanes(b, in[0]) + quantize(load(term), scale) * weight).get()};
        });
    Lanes weightScale = loadWidened(
        b, b.inspect(op.getScales()).at({panel, block, inPanel}), 1);
    return Values{
        addBlock({b, sum[0]}, {b, products[0]}, scale, weightScale).get()};
  };
  Values sum = b.fold(0, codes.sizes[1], 1, zero, addOne);
  finish(b, op, {b, sum[0]}, row, panel, inPanel);
}

} // namespace mc2::blocks
