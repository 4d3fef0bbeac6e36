#include "compiler/backends/common/RowWalks.h"

#include "compiler/backends/common/Regions.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;

namespace mc2 {

namespace {

struct Row {
  KernelEmitter &b;
  Pointer first;
  Index size, stride;

  Pointer operator[](Index position) const { return first + position * stride; }
  Value load(Index position) const {
    return Line::contiguous((*this)[position]).load(b, 0, 1);
  }
  void store(Index position, Value element) const {
    Line::contiguous((*this)[position]).store(b, 0, element);
  }
};

} // namespace

static void emitScan(KernelEmitter &b, Region &body, const Row &input,
                     const Row &out) {
  b.when(0 < input.size, [&] {
    Value first = input.load(0);
    out.store(0, first);
    b.fold(1, input.size, 1, first, [&](Index position, const Values &before) {
      Value next = applyRegion(b, body, {before.front(), input.load(position)});
      out.store(position, next);
      return Values{next};
    });
  });
}

static void emitScatter(KernelEmitter &b, Region &body, const Row &original,
                        const Row &updates, const Row &indices,
                        const Row &out) {
  b.loop(out.size,
         [&](Index position) { out.store(position, original.load(position)); });
  b.loop(updates.size, [&](Index update) {
    Index position = indices[update].loadIndex();
    Value fits = b.both(0 <= position, position < out.size);
    b.require(fits, "index %d is outside a dimension of size %d",
              {position, out.size});
    b.when(fits, [&] {
      out.store(
          position,
          applyRegion(b, body, {updates.load(update), out.load(position)}));
    });
  });
}

/// A heapsort, which needs no scratch. Comparing positions makes it stable.
static void emitArgsort(KernelEmitter &b, const Row &keys, const Row &order) {
  auto precedes = [&](Index left, Index right) -> Value {
    Index key = keys[left].loadIndex(), other = keys[right].loadIndex();
    Value isTied = key == other, byPosition = left < right, byKey = key < other;
    return arith::SelectOp::create(b, isTied, byPosition, byKey);
  };
  // Puts `item` at `root` or below it, in the heap that ends at `end`.
  auto sink = [&](Index item, Index root, Index end) {
    Index levels =
        64 - b.index(math::CountLeadingZerosOp::create(b, end.get(b)));
    Index place = b.foldIndex(levels, root, [&](Index, Index hole) {
      Index left = 2 * hole + 1;
      auto raiseChild = [&] {
        Index right = min(left + 1, end - 1);
        Index first = order[left].loadIndex(),
              second = order[right].loadIndex();
        Value isRight = precedes(first, second);
        Index later = b.select(isRight, second, first);
        order[hole].storeIndex(later);
        Index child = b.select(isRight, right, left);
        return b.select(precedes(item, later), child, hole);
      };
      return b.chooseIndex(left < end, raiseChild, hole);
    });
    order[place].storeIndex(item);
  };

  Index size = order.size;
  b.loop(size, [&](Index position) { order[position].storeIndex(position); });
  b.loop(size / 2, [&](Index done) {
    Index root = size / 2 - 1 - done;
    sink(order[root].loadIndex(), root, size);
  });
  b.loop(1, size, 1, [&](Index sorted) {
    Index end = size - sorted, item = order[end].loadIndex();
    order[end].storeIndex(order.first.loadIndex());
    sink(item, 0, end);
  });
}

void emitRowWalk(KernelEmitter &b, Operation *op, ArrayRef<Index> row,
                 function_ref<Strided(Value)> locate) {
  std::vector<Row> rows;
  for (Value operand : op->getOperands()) {
    Strided buffer = locate(operand);
    rows.push_back(
        {b, buffer.at(row), buffer.sizes.back(), buffer.strides.back()});
  }
  if (auto scan = dyn_cast<ScanOp>(op))
    return emitScan(b, scan.getBody(), rows[0], rows[1]);
  if (auto scatter = dyn_cast<ScatterOp>(op))
    return emitScatter(b, scatter.getBody(), rows[0], rows[1], rows[2],
                       rows[3]);
  assert(isa<ArgsortOp>(op) && "this op has no walk");
  emitArgsort(b, rows[0], rows[1]);
}

} // namespace mc2
