#include "compiler/backends/cpu/matmul/MatmulLoops.h"

#include "compiler/backends/cpu/matmul/Bf16Dot.h"
#include "compiler/backends/cpu/matmul/Int8.h"
#include "compiler/backends/cpu/matmul/MatmulStep.h"
#include "compiler/backends/cpu/matmul/PanelGroups.h"

using namespace mlir;

namespace mc2::cpu {

/// Bounds the packed block when K is very long.
static constexpr int64_t maxBlockBytes = 16 << 20;
/// A slice has so many terms, bytes in each row of weights, and bytes of sums.
static constexpr int64_t sliceTerms = 32, sliceRowBytes = 16 << 10,
                         sliceSumBytes = 256 << 10;

PanelLayout choosePanelLayout(CpuEmitter &b, Region &step, TypedAttr init) {
  PanelLayout layout{step.getArgument(1).getType(), b.tile.columns, 1};
  if (isa<IntegerAttr>(init))
    layout.rowGroup = termsPerWord;
  else if (!b.bf16Dot.empty() && isBf16Dot(step, cast<FloatAttr>(init)))
    layout.rowGroup = 2;
  return layout;
}

namespace {

class MatmulLoops {
public:
  MatmulLoops(CpuEmitter &b, const Matmul &matmul)
      : b(b), matmul(matmul), layout(matmul.arithmetic.layout),
        plan(b, matmul.plan) {}

  void emit();

private:
  /// Rows that are packed together.
  struct Block {
    Index row, rows;
    /// For each step, a header with its ExponentFloor, and then its rows.
    Pointer packed;
    /// With `finishesByRows`, where the sums wait.
    std::optional<Rows> sums;
  };
  void chooseSlicing();
  void packBlock(const Block &block);
  void compute(const Block &block, Pointer threadScratch);
  void computeBlock(const Block &block, Pointer threadScratch);
  void computeOneRow(const Block &block, Pointer threadScratch);
  void computePanels(const Block &block, const PanelTask &first, Index count);
  PackedStep sliceOf(const PackedStep &step, Index begin, Index end);
  void finishPanel(const Block &block, const PanelTask &task);
  void finishBlock(const Block &block);
  void finishRow(const Finish &finish, Pointer sums, Index row, Index column,
                 Index columns);
  /// Several results are an update of matrices that no cache holds. In a
  /// panel's narrow pieces, that takes twice as long as in whole rows.
  bool finishesByRows() const {
    return matmul.finish && matmul.finish->outs.size() > 1;
  }

  StepEmitter steps() {
    return {b, matmul, blockRows, mayPair, isSliced, isInPlace};
  }
  int64_t lhsPitch() const {
    return layout.isPaired()   ? pairedPitch
           : layout.hasQuads() ? quadPitch
                               : widenedPitch;
  }
  Type sumType() const { return matmul.arithmetic.init.getType(); }
  /// Without the dot product, rows for paired weights are widened as others.
  Index lhsRowBytes() {
    if (!layout.isPaired())
      return lhsPitch() * wordBytes;
    return b.select(mayPair, pairedPitch, widenedPitch) * wordBytes;
  }
  Index stepBytes() { return blockRows * lhsRowBytes() + headerBytes; }
  Index stackBytes() {
    return plan.levels() * blockRows * (layout.columns * wordBytes);
  }
  Index threadBytes() {
    return max(panelsPerTask, b.select(blockRows == 1, groupedPanels(), 1)) *
               stackBytes() +
           steps().scratchBytes();
  }
  /// The most panels that one row passes together.
  int64_t groupedPanels() const {
    bool hasPlainFloats = layout.rowGroup == 1 && !matmul.scales;
    return hasPlainFloats
               ? std::min(matmul.schedule.getPanelsForOneRow(), b.tile.rows)
               : 1;
  }

  static constexpr int64_t headerBytes = 64;

  CpuEmitter &b;
  const Matmul &matmul;
  const PanelLayout &layout;
  PlanReader plan;
  Index blockRows = 0;
  /// Whether a task goes through several panels at once, a few terms at a time.
  Value isSliced;
  Index panelsPerTask = 1;
  /// Whether the caller's own columns of weights are transposed in registers.
  Value isInPlace;
  /// For paired weights: whether steps may use the bf16 dot product.
  Value mayPair;
};

} // namespace

void MatmulLoops::packBlock(const Block &block) {
  Index cost = block.rows * (2 * lhsPitch() / b.lanes);
  b.parallel(plan.steps(), cost, [&](Index position, Index) {
    Pointer header = block.packed + position * stepBytes();
    Pointer rows = header + headerBytes;
    LhsRows lhs = matmul.lhs.slice(block.row, block.rows);
    auto [begin, end] = termsOf(matmul, plan[position]);
    auto widen = [&] { packWidened(b, lhs, begin, end, rows); };
    if (layout.isPaired())
      b.when(
          mayPair,
          [&] { header.storeIndex(packPaired(b, lhs, begin, end, rows)); },
          widen);
    else if (layout.hasQuads())
      packQuads(b, lhs, begin, end, rows);
    else
      widen();
  });
}

void MatmulLoops::finishRow(const Finish &finish, Pointer sums, Index row,
                            Index column, Index columns) {
  if (matmul.resultRows)
    row = (*matmul.resultRows + row).loadIndex();
  finish.emit(b, sums, row, column, columns);
}

void MatmulLoops::finishPanel(const Block &block, const PanelTask &task) {
  Index columns = min(matmul.columns - task.column, layout.columns);
  b.loop(task.rows, [&](Index line) {
    Pointer sums = task.stack + line * layout.columns;
    Index row = task.row + line;
    if (const std::optional<Rows> &waiting = block.sums)
      ((*waiting)[row - block.row] + task.column)
          .store(sums.load(layout.columns));
    else if (const std::optional<Finish> &finish = matmul.finish)
      finishRow(*finish, sums, row, task.column, columns);
  });
}

void MatmulLoops::finishBlock(const Block &block) {
  if (!block.sums || !matmul.finish)
    return;
  const Finish &finish = *matmul.finish;
  Rows sums = *block.sums;
  constexpr int64_t taskRows = 16;
  int64_t instructions = std::ssize(finish.region->front().getOperations());
  Index cost = matmul.columns * (taskRows * instructions / b.lanes);
  b.parallel(ceilDiv(block.rows, taskRows), cost, [&](Index task, Index) {
    b.loop(task * taskRows, min((task + 1) * taskRows, block.rows), 1,
           [&](Index line) {
             finishRow(finish, sums[line], block.row + line, 0, matmul.columns);
           });
  });
}

/// The chain goes from slice to slice through the stack, which changes no bit.
PackedStep MatmulLoops::sliceOf(const PackedStep &step, Index begin,
                                Index end) {
  Value isLast = end == step.end;
  return {{.begin = begin,
           .end = end,
           .start = b.select(begin == step.begin, step.start, MC2_START_STACK),
           .merges = b.select(isLast, step.merges, 0),
           .level = b.select(isLast, step.level, step.level + step.merges),
           .output = b.select(isLast, step.output, -1)},
          step.header,
          step.lhs + (begin - step.begin) * wordBytes};
}

void MatmulLoops::computePanels(const Block &block, const PanelTask &first,
                                Index count) {
  auto forEachPanel = [&](function_ref<void(const PanelTask &)> body) {
    b.loop(count, [&](Index number) {
      PanelTask task = first;
      task.column = first.column + number * layout.columns;
      task.stack = first.stack + number * (stackBytes() / wordBytes);
      body(task);
    });
  };
  Index terms = b.select(isSliced, sliceTerms, MC2_MAX_STEP);
  Index lhsOffset = (first.row - block.row) * lhsRowBytes() + headerBytes;
  b.loop(plan.steps(), [&](Index position) {
    Pointer header = block.packed + position * stepBytes();
    PackedStep step{plan[position], header, header + lhsOffset};
    // A step without terms still gives its sums their initial value.
    b.loop(step.begin, max(step.end, step.begin + 1), terms, [&](Index begin) {
      PackedStep slice = sliceOf(step, begin, min(begin + terms, step.end));
      forEachPanel([&](const PanelTask &task) { steps().emit(task, slice); });
    });
  });
  if (matmul.finish)
    forEachPanel([&](const PanelTask &task) { finishPanel(block, task); });
}

void MatmulLoops::computeBlock(const Block &block, Pointer threadScratch) {
  // With few panels, threads share out a panel's rows as well.
  Index panels = ceilDiv(matmul.columns, layout.columns);
  Index strips = ceilDiv(panels, panelsPerTask);
  Index wanted =
      b.select(isSliced, 1, ceilDiv(2 * b.threadCount() - 1, panels));
  Index taskRows = roundUp(ceilDiv(block.rows, wanted), b.tile.rows);
  Index groups = ceilDiv(block.rows, taskRows);
  // A row of weights takes about as long to arrive as four rows of x to use it.
  Index cost = (min(taskRows, block.rows) + 4) * plan.steps() * panelsPerTask *
               (MC2_MAX_STEP * b.tile.vectors / 2);

  b.parallel(strips * groups, cost, [&](Index number, Index thread) {
    Index offset = number % groups * taskRows;
    Index firstPanel = number / groups * panelsPerTask;
    Pointer stack = threadScratch + thread * threadBytes();
    PanelTask first{.row = block.row + offset,
                    .rows = min(taskRows, block.rows - offset),
                    .column = firstPanel * layout.columns,
                    .stack = stack.as(sumType()),
                    .scratch = stack + panelsPerTask * stackBytes()};
    computePanels(block, first, min(panelsPerTask, panels - firstPanel));
  });
}

void MatmulLoops::computeOneRow(const Block &block, Pointer threadScratch) {
  PanelGroups groups(b, ceilDiv(matmul.columns, layout.columns),
                     groupedPanels());
  Index cost =
      plan.steps() * (2 * groupedPanels() * MC2_MAX_STEP * b.tile.vectors);
  b.parallel(groups.count, cost, [&](Index group, Index thread) {
    Pointer stack = threadScratch + thread * threadBytes();
    Index spacing = groups.spacing * layout.columns;
    PanelTask task{.row = block.row,
                   .rows = groups.sizeOf(group),
                   .column = groups.firstOf(group) * layout.columns,
                   .stack = stack.as(sumType()),
                   .scratch = stack,
                   .spacing = spacing};
    StepEmitter steps(b, matmul, b.index(Index(groupedPanels()).get(b)),
                      mayPair, isSliced, isInPlace);
    b.loop(b.select(task.rows == 0, 0, plan.steps()), [&](Index position) {
      Pointer header = block.packed + position * stepBytes();
      steps.emitForGroup(task, {plan[position], header, header + headerBytes});
    });
    if (matmul.finish)
      b.loop(task.rows, [&](Index panel) {
        finishPanel(block, {task.row, 1, task.column + panel * spacing,
                            task.stack + panel * layout.columns, task.scratch});
      });
  });
}

/// With few rows, memory sets the pace, and a panel's narrow pieces of the
/// caller's own rows would arrive at half the speed of long runs.
void MatmulLoops::chooseSlicing() {
  Index rows = matmul.lhs.count;
  Index most = min(sliceSumBytes / (layout.columns * wordBytes) / rows,
                   sliceRowBytes / (layout.columns * layout.getElementBytes()));
  Index panels = ceilDiv(matmul.columns, layout.columns);
  Index strips = roundUp(ceilDiv(panels, max(most, 1)), b.threadCount());
  Index wide = ceilDiv(panels, strips);
  bool hasFloats = !matmul.scales && !layout.hasQuads();
  isSliced = b.both(
      b.both(matmul.packedWeights.isNull(), matmul.weights.columnStride == 1),
      b.both(rows < (hasFloats ? b.tile.unrollFromRows : 0), 1 < wide));
  panelsPerTask = b.select(isSliced, wide, 1);
}

void MatmulLoops::compute(const Block &block, Pointer threadScratch) {
  if (groupedPanels() == 1)
    return computeBlock(block, threadScratch);
  b.when(
      b.select(matmul.packedWeights.isNull(), 0, blockRows) == 1,
      [&] { computeOneRow(block, threadScratch); },
      [&] { computeBlock(block, threadScratch); });
}

void MatmulLoops::emit() {
  Index rows = matmul.lhs.count;
  Value hasWork = 0 < min(min(rows, matmul.columns), plan.steps());
  b.when(hasWork, [&] {
    chooseSlicing();
    isInPlace = b.both(
        b.both(matmul.packedWeights.isNull(), matmul.weights.rowStride == 1),
        b.both(rows <= mostRowsInPlace, panelsPerTask == 1));
    if (layout.isPaired())
      mayPair = b.both(rt::HasBf16DotOp::create(b, b.getI1Type()),
                       b.select(isInPlace, 0, panelsPerTask) == 1);
    Index fitting = maxBlockBytes / (plan.steps() * lhsRowBytes());
    Index limit = max(min(fitting, matmul.schedule.getBlockRows()), 1);
    blockRows = ceilDiv(rows, ceilDiv(rows, limit));
    blockRows = min(roundUp(blockRows, b.tile.rows), min(limit, rows));

    Index packedBytes = plan.steps() * stepBytes();
    Index sumColumns = roundUp(matmul.columns, layout.columns);
    Index ownBytes = packedBytes + b.threadCount() * threadBytes();
    Index bytes = finishesByRows()
                      ? ownBytes + blockRows * sumColumns * wordBytes
                      : ownBytes;
    b.withScratch(bytes, [&](Pointer scratch) {
      b.loop(0, rows, blockRows, [&](Index row) {
        Block block{row, min(blockRows, rows - row), scratch, std::nullopt};
        if (finishesByRows())
          block.sums = {(scratch + ownBytes).as(sumType()), sumColumns};
        packBlock(block);
        compute(block, scratch + packedBytes);
        finishBlock(block);
      });
    });
  });
}

void emitMatmulLoops(CpuEmitter &b, const Matmul &matmul) {
  MatmulLoops(b, matmul).emit();
}

} // namespace mc2::cpu
