#include "compiler/backends/common/Cache.h"
#include "compiler/backends/common/Query.h"
#include "compiler/backends/reference/Kernels.h"

using namespace mlir;

namespace mc2::reference {

namespace {

/// The loops of one query of one head.
class QueryLoops {
public:
  /// `place` has its sequence, its head and its position.
  QueryLoops(KernelEmitter &b, kernel::AttentionOp op, ArrayRef<Index> place)
      : b(b), op(op), place(place), query(b, op, place),
        q(b.inspect(op.getQ())), k(b.inspect(op.getK())),
        v(b.inspect(op.getV())), group(place[1] / (q.sizes[1] / k.sizes[1])),
        keyRows(b, op, k, place[0], group),
        valueRows(b, op, v, place[0], group) {}

  void emit(Pointer scratch);

private:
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
  Query query;
  Strided q, k, v;
  Index group;
  CacheRows keyRows, valueRows;
};

} // namespace

Lanes QueryLoops::foldVisible(Index keys, double initial,
                              function_ref<Lanes(Index, Lanes)> body) {
  auto visit = [&](Index key, const Values &earlier) {
    return b.choose(
        query.sees(key),
        [&] { return Values{body(key, {b, earlier[0]}).get()}; },
        [&] { return earlier; });
  };
  return {b, b.fold(0, keys, 1, constant(initial).get(), visit)[0]};
}

Lanes QueryLoops::score(Index key, Pointer stack) {
  auto step = [&](Index term, Value sum) {
    Lanes factor = loadWidened(b, q.at(place) + term, 1);
    return fma(factor, loadWidened(b, keyRows[key] + term, 1), Lanes(b, sum))
        .get();
  };
  auto add = [&](Value left, Value right) {
    return (Lanes(b, left) + Lanes(b, right)).get();
  };
  Lanes dot(b,
            runPlan(b, {op.getPlan(), b.getF32FloatAttr(0), step, add}, stack));
  return query.score(key, dot);
}

void QueryLoops::emit(Pointer scratch) {
  Pointer scores = (scratch + planStackBytes).as(b.getF32Type());
  Pointer sums = scores + getCapacity(b, op);
  Index keys = query.countKeys();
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
      Lanes value = loadWidened(b, valueRows[key] + column, 1);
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
  Index keys = getCapacity(b, op), columns = out.sizes[3];
  forEachTask(b, sizes[0] * sizes[1] * sizes[2],
              keys * (b.dim(op.getQ(), 3) + columns),
              (keys + columns) * sizeof(float) + planStackBytes,
              [&](Index query, Pointer scratch) {
                QueryLoops(b, op, delinearize(query, sizes)).emit(scratch);
              });
}

} // namespace mc2::reference
