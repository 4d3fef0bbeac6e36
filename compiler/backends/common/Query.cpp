#include "compiler/backends/common/Query.h"

#include "compiler/backends/common/Cache.h"
#include "compiler/backends/common/Regions.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace mlir;

namespace mc2 {

Index Query::countKeys() {
  Index keys = getCapacity(b, op);
  if (op.getLengths()) {
    Index length = b.inspect(op.getLengths()).at(place[0]).loadIndex();
    keys = b.select(length < 0, keys, length);
  }
  if (op.getCausal())
    keys = b.select(op.getCausal(), keys - (b.dim(op.getQ(), 2) - 1 - place[2]),
                    keys);
  if (op.getPositions())
    keys = min(keys - 1, getPosition()) + 1;
  return max(keys, 0);
}

Index Query::getPosition() {
  return b.inspect(op.getPositions()).at({place[0], place[2]}).loadIndex();
}

Index Query::getWindowStart() {
  if (!op.getWindow())
    return 0;
  Index window =
      b.index(arith::IndexCastOp::create(b, b.getIndexType(), op.getWindow()));
  Index start = max(getPosition(), window - 1) - (window - 1);
  return b.select(window == 0, 0, min(start, getCapacity(b, op)));
}

/// A mask's dimension of size 1 serves all positions.
Pointer Query::elementOf(Value mask, Index key) {
  Strided tensor = b.inspect(mask);
  SmallVector<Index> indices;
  for (auto [index, size] : llvm::zip_first(place, tensor.sizes))
    indices.push_back(min(index, size - 1));
  return tensor.at(indices) + key;
}

Value Query::sees(Index key) {
  Lanes isVisible(b, b.splat(1, b.getBoolAttr(true)));
  if (op.getKeep())
    isVisible = {b,
                 Line::contiguous(elementOf(op.getKeep(), key)).load(b, 0, 1)};
  if (op.getMask()) {
    Pointer term = elementOf(op.getMask(), key);
    auto type = cast<FloatType>(term.getElementType());
    APFloat lowest =
        APFloat::getLargest(type.getFloatSemantics(), /*Negative=*/true);
    isVisible =
        isVisible & !(loadWidened(b, term, 1) <= lowest.convertToFloat());
  }
  return b.both(isVisible.first(), getWindowStart() <= key);
}

Lanes Query::score(Index key, const Lanes &product) {
  Lanes scaled = product * Lanes::of(b, 1, op.getScale());
  return op.getMask() ? scaled + loadWidened(b, elementOf(op.getMask(), key), 1)
                      : scaled;
}

} // namespace mc2
