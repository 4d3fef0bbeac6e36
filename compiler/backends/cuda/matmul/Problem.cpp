#include "compiler/backends/cuda/matmul/Problem.h"

#include "compiler/backends/common/Regions.h"

using namespace mlir;

namespace mc2::cuda {

Problem::Problem(CudaEmitter &b, kernel::MatmulOp op, Value plan)
    : b(b), op(op), plan(b, plan),
      rows(b.dim(op.isPartial() ? op.getOut() : op.getLhs(), 0)),
      columns(b.dim(op.getOut(), op.getOut().getType().getRank() - 1)),
      terms(b.dim(op.getLhs(), 1)), sumType(op.getInit().getType()),
      out(b.inspect(op.getOut())) {
  if (op.getRows())
    rowTable = b.upload(op.getRows()).first;
  if (op.getSeed())
    seeds.emplace(b, op.getSeed());
}

Index Problem::sourceRow(Index row) const {
  return rowTable && op.isPartial() ? (*rowTable + row).loadIndex() : row;
}

Lanes Problem::step(const Lanes &x, const Lanes &weights,
                    const Lanes &sums) const {
  // The region would narrow integers, only to widen them again.
  if (sumType.isInteger())
    return sums + x * weights;
  return {b,
          applyRegion(b, op.getStep(), {x.get(), weights.get(), sums.get()})};
}

Value Problem::combine(Value left, Value right) const {
  return applyRegion(b, op.getCombine(), {left, right});
}

Value Problem::combinePairwise(ArrayRef<Value> leaves) const {
  if (leaves.size() == 1)
    return leaves.front();
  Value left = combinePairwise(leaves.take_front(leaves.size() / 2));
  return combine(left, combinePairwise(leaves.drop_front(leaves.size() / 2)));
}

namespace {

/// Neighbouring columns of a row, in several matrices. One instruction moves
/// them if none is beyond the last, and all of those matrices have them
/// aligned.
class Run {
public:
  Run(CudaEmitter &b, Index column, Index columns, int64_t lanes,
      ArrayRef<Pointer> rows);

  /// A lane beyond the last column repeats that.
  Values load(ArrayRef<Pointer> rows) const;
  void store(Pointer row, const Lanes &values) const;

private:
  CudaEmitter &b;
  Index column, columns;
  int64_t lanes;
  /// It is null if there is only one way.
  Value isWhole;
};

} // namespace

Run::Run(CudaEmitter &b, Index column, Index columns, int64_t lanes,
         ArrayRef<Pointer> rows)
    : b(b), column(column), columns(columns), lanes(lanes) {
  auto holdsBits = [](Pointer row) {
    return row.getElementType().isInteger(1);
  };
  if (lanes == 1 || llvm::any_of(rows, holdsBits))
    return;
  isWhole = column + lanes <= columns;
  for (Pointer row : rows) {
    int64_t bytes = std::min(lanes * row.getElementBytes(), widestAccess);
    isWhole = b.both(isWhole, (row + column).toIndex() % bytes == 0);
  }
}

Values Run::load(ArrayRef<Pointer> rows) const {
  auto loadEach = [&] {
    return llvm::map_to_vector(rows, [&](Pointer row) {
      auto loadLane = [&](int64_t lane) {
        Index place = min(column + lane, columns - 1);
        return Lanes(b, Line::contiguous(row).load(b, place, 1));
      };
      return b.concatenate(llvm::map_to_vector(llvm::seq(lanes), loadLane))
          .get();
    });
  };
  auto loadWhole = [&] {
    return llvm::map_to_vector(rows, [&](Pointer row) {
      return b.loadAligned(row + column, lanes).get();
    });
  };
  return isWhole ? b.choose(isWhole, loadWhole, loadEach) : loadEach();
}

void Run::store(Pointer row, const Lanes &values) const {
  auto storeEach = [&] {
    for (int64_t lane = 0; lane < lanes; ++lane)
      b.when(column + lane < columns, [&] {
        Line::contiguous(row + column)
            .store(b, lane, b.slice(values, lane).get());
      });
  };
  if (isWhole)
    b.when(isWhole, [&] { b.storeAligned(row + column, values); }, storeEach);
  else
    storeEach();
}

Lanes Problem::seed(Index row, Index column, int64_t lanes) const {
  assert(seeds && "no other rank begins a leaf of this matmul");
  Pointer first = seeds->at(0, sumType)[min(row, rows - 1)];
  return {b, Run(b, column, columns, lanes, first).load(first).front()};
}

void finish(CudaEmitter &b, Region &region, ValueRange extras, ValueRange outs,
            Index row, Index column, const Lanes &sums) {
  auto rowOf = [&](Value matrix) { return b.inspect(matrix).rows()[row]; };
  SmallVector<Pointer> rows = llvm::map_to_vector(outs, rowOf);
  for (Value extra : extras)
    if (!isColumn(extra))
      rows.push_back(rowOf(extra));
  Run run(b, column, b.inspect(outs.front()).sizes.back(), sums.size(), rows);
  Values loaded = run.load(ArrayRef(rows).drop_front(outs.size()));
  Values arguments{sums.get()};
  Value *next = loaded.begin();
  for (Value extra : extras)
    arguments.push_back(
        isColumn(extra) ? Line::uniform(rowOf(extra)).load(b, 0, sums.size())
                        : *next++);
  Values results = applyRegion(b, region, arguments, {.lanes = sums.size()});
  for (auto [result, out] : llvm::zip_first(results, rows))
    run.store(out, {b, result});
}

void Problem::store(Index part, Index row, Index column,
                    const Lanes &sums) const {
  Value hasRow = row < rows;
  b.when(b.both(hasRow, column < columns), [&] {
    if (op.isPartial()) {
      Pointer first = out.at({row, part});
      return Run(b, column, columns, sums.size(), first).store(first, sums);
    }
    finish(b, op.getFinish(), op.getExtras(), op.getOuts(),
           rowTable ? (*rowTable + row).loadIndex() : row, column, sums);
  });
}

} // namespace mc2::cuda
