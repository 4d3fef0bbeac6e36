#include "compiler/backends/common/Regions.h"
#include "compiler/backends/common/RowBuffers.h"
#include "compiler/backends/reference/Kernels.h"

using namespace mlir;

namespace mc2::reference {

namespace {

/// One query of one head.
class Query {
public:
  /// `place` has its sequence, its head and its position.
  Query(KernelEmitter &b, kernel::AttentionOp op, ArrayRef<Index> place)
      : b(b), op(op), place(place), q(b.inspect(op.getQ())),
        k(b.inspect(op.getK())), v(b.inspect(op.getV())),
        group(place[1] / (q.sizes[1] / k.sizes[1])) {}

  void emit(Pointer scratch);

private:
  Index countKeys();
  Pointer elementOf(Value mask, Index key);
  /// Carries a value through the keys that the query sees, in ascending order.
  Lanes foldVisible(Index keys, double initial,
                    function_ref<Lanes(Index, Lanes)> body);
  Lanes score(Index key, Pointer stack);
  Lanes constant(double value) {
    return {b, b.splat(1, b.getF32FloatAttr(static_cast<float>(value)))};
  }

  KernelEmitter &b;
  kernel::AttentionOp op;
  ArrayRef<Index> place;
  Strided q, k, v;
  Index group;
};

} // namespace

/// Returns how many keys are left by all but the two masks.
Index Query::countKeys() {
  Index keys = k.sizes[2];
  if (op.getLengths()) {
    Index length = b.inspect(op.getLengths()).at(place[0]).loadIndex();
    keys = b.select(length < 0, keys, length);
  }
  if (op.getCausal())
    keys = b.select(op.getCausal(), keys - (q.sizes[2] - 1 - place[2]), keys);
  if (op.getPositions())
    keys =
        min(keys - 1,
            b.inspect(op.getPositions()).at({place[0], place[2]}).loadIndex()) +
        1;
  return max(keys, 0);
}

/// A mask's dimension of size 1 serves all positions.
Pointer Query::elementOf(Value mask, Index key) {
  Strided tensor = b.inspect(mask);
  SmallVector<Index> indices;
  for (auto [index, size] : llvm::zip_first(place, tensor.sizes))
    indices.push_back(min(index, size - 1));
  return tensor.at(indices) + key;
}

Lanes Query::foldVisible(Index keys, double initial,
                         function_ref<Lanes(Index, Lanes)> body) {
  auto visit = [&](Index key, const Values &earlier) {
    Lanes isVisible(b, b.splat(1, b.getBoolAttr(true)));
    if (op.getKeep())
      isVisible = {
          b, Line::contiguous(elementOf(op.getKeep(), key)).load(b, 0, 1)};
    if (op.getMask()) {
      Pointer term = elementOf(op.getMask(), key);
      auto type = cast<FloatType>(term.getElementType());
      APFloat lowest =
          APFloat::getLargest(type.getFloatSemantics(), /*Negative=*/true);
      isVisible =
          isVisible & !(loadWidened(b, term, 1) <= lowest.convertToFloat());
    }
    return b.choose(
        isVisible.first(),
        [&] { return Values{body(key, {b, earlier[0]}).get()}; },
        [&] { return earlier; });
  };
  return {b, b.fold(0, keys, 1, constant(initial).get(), visit)[0]};
}

Lanes Query::score(Index key, Pointer stack) {
  auto step = [&](Index term, Value sum) {
    Lanes factor = loadWidened(b, q.at(place) + term, 1);
    return fma(factor, loadWidened(b, k.at({place[0], group, key, term}), 1),
               Lanes(b, sum))
        .get();
  };
  auto add = [&](Value left, Value right) {
    return (Lanes(b, left) + Lanes(b, right)).get();
  };
  Lanes dot(b,
            runPlan(b, {op.getPlan(), b.getF32FloatAttr(0), step, add}, stack));
  Lanes scaled = dot * Lanes::of(b, 1, op.getScale());
  return op.getMask() ? scaled + loadWidened(b, elementOf(op.getMask(), key), 1)
                      : scaled;
}

void Query::emit(Pointer scratch) {
  Pointer scores = (scratch + planStackBytes).as(b.getF32Type());
  Pointer sums = scores + k.sizes[2];
  Index keys = countKeys();
  // The maximum may miss a NaN, which reaches the result through its own
  // weight.
  Lanes largest = foldVisible(keys, -std::numeric_limits<double>::infinity(),
                              [&](Index key, Lanes earlier) {
                                Lanes own = score(key, scratch);
                                (scores + key).store(own.get());
                                return select(earlier < own, own, earlier);
                              });

  b.loop(v.sizes[3],
         [&](Index column) { (sums + column).store(constant(0).get()); });
  Lanes total = foldVisible(keys, 0, [&](Index key, Lanes earlier) {
    Lanes weight =
        applyRoutine(Routine::Exp, loadWidened(b, scores + key, 1) - largest);
    b.loop(v.sizes[3], [&](Index column) {
      Lanes value = loadWidened(b, v.at({place[0], group, key, column}), 1);
      (sums + column)
          .store(fma(weight, value, loadWidened(b, sums + column, 1)).get());
    });
    return earlier + weight;
  });

  // The largest score has the weight 1, so a total of 0 means that no key is
  // seen.
  Pointer out = b.inspect(op.getOut()).at(place);
  b.loop(v.sizes[3], [&](Index column) {
    Lanes mean =
        select(total == 0, 0, loadWidened(b, sums + column, 1) / total);
    (out + column).store(roundTo(mean, out.getElementType()).get());
  });
}

void emit(KernelEmitter &b, kernel::AttentionOp op) {
  Strided out = b.inspect(op.getOut());
  ArrayRef<Index> sizes = ArrayRef(out.sizes).take_front(3);
  Index keys = b.dim(op.getK(), 2), columns = out.sizes[3];
  forEachTask(b, sizes[0] * sizes[1] * sizes[2],
              keys * (b.dim(op.getQ(), 3) + columns),
              (keys + columns) * sizeof(float) + planStackBytes,
              [&](Index query, Pointer scratch) {
                Query(b, op, delinearize(query, sizes)).emit(scratch);
              });
}

} // namespace mc2::reference
