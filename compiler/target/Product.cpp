#include "compiler/target/Product.h"

#include "compiler/target/Bf16Dot.h"
#include "compiler/target/Int8.h"
#include "compiler/target/PlanReader.h"

using namespace mlir;

namespace mc2 {

/// Bounds the packed block when K is very long.
static constexpr int64_t maxBlockBytes = 16 << 20;
static constexpr int64_t wordBytes = 4;

PanelLayout choosePanelLayout(const CpuTarget &target, Region &step,
                              TypedAttr init) {
  PanelLayout layout{step.getArgument(1).getType(), target.panelColumns(), 1};
  if (isa<IntegerAttr>(init))
    layout.rowGroup = termsPerWord;
  else if (!target.bf16DotFeatures.empty() &&
           isBf16Dot(step, cast<FloatAttr>(init)))
    layout.rowGroup = 2;
  return layout;
}

namespace {

class ProductLoops {
public:
  ProductLoops(CpuEmitter &b, const Product &product)
      : b(b), target(b.getTarget()), product(product),
        layout(product.arithmetic.layout), plan(b, product.plan) {}

  void emit();

private:
  /// Rows that are packed together.
  struct Block {
    Index row, rows;
    /// For each step, a header with its ExponentFloor, and then its rows.
    Pointer packed;
  };
  /// Some rows of a block, for one panel.
  struct Task {
    const Block &block;
    /// Counted from the start of the block, and of all rows.
    Index offset, row;
    Index rows;
    /// Counted from the first column that is computed.
    Index column;
    /// The thread's scratch.
    Pointer stack, panel, spare;
  };

  void packBlock(const Block &block);
  void computeBlock(const Block &block, Pointer threadScratch);
  void emitStep(const Task &task, Index position);
  Sweep describeSweep(const Task &task, Index position, const Step &step,
                      Pointer rhs);
  void emitQuantizedStep(const Task &task, Index position,
                         const Scales &scales);
  void emitInt8Sweep(const Sweep &sweep);
  void emitFinish(const Task &task, const Finish &finish);
  /// The step's terms, which for int8 are four times its words.
  std::pair<Index, Index> termsOf(const Step &step);
  Rows findStart(const Task &task, const Step &step);
  Rows findResult(const Task &task, const Step &step);
  LhsRows selectLhs(Index row, Index rows);

  int64_t lhsPitch() const {
    return layout.isPaired()   ? pairedPitch
           : layout.hasQuads() ? quadPitch
                               : widenedPitch;
  }
  Type sumType() const { return product.arithmetic.init.getType(); }
  Index stepBytes() {
    return blockRows * (lhsPitch() * wordBytes) + headerBytes;
  }
  Index levelStride() { return blockRows * layout.columns; }
  Index stackBytes() { return plan.levels() * levelStride() * wordBytes; }
  Index panelBytes() {
    // A step that begins at an odd term takes the one before along.
    int64_t terms =
        layout.hasQuads() ? MC2_MAX_STEP * termsPerWord : MC2_MAX_STEP + 1;
    Index rows = b.index(Index(terms).get(b));
    return roundUp(layout.getBytes(rows), headerBytes);
  }
  /// For integers that come unpacked, or for a left operand that is paired in
  /// vain.
  Index spareBytes() {
    if (product.scales)
      return panelBytes();
    return blockRows * (layout.isPaired() ? widenedPitch * wordBytes : 0);
  }
  Index threadBytes() { return stackBytes() + panelBytes() + spareBytes(); }

  static constexpr int64_t headerBytes = 64;

  CpuEmitter &b;
  const CpuTarget &target;
  const Product &product;
  const PanelLayout &layout;
  PlanReader plan;
  Index blockRows = 0;
};

} // namespace

LhsRows ProductLoops::selectLhs(Index row, Index rows) {
  const LhsRows &lhs = product.lhs;
  if (lhs.table)
    return {lhs.rows, *lhs.table + row, rows};
  return {lhs.rows.from(row), std::nullopt, rows};
}

std::pair<Index, Index> ProductLoops::termsOf(const Step &step) {
  if (!layout.hasQuads())
    return {step.begin, step.end};
  return {step.begin * termsPerWord,
          min(step.end * termsPerWord, product.weights.rows)};
}

static Value hasBf16Dot(CpuEmitter &b) {
  return rt::HasBf16DotOp::create(b, b.getI1Type());
}

void ProductLoops::packBlock(const Block &block) {
  auto packSteps = [&] {
    Index cost = block.rows * (2 * lhsPitch() / target.lanes);
    b.parallel(plan.steps(), cost, [&](Index position, Index) {
      Step step = plan[position];
      Pointer header = block.packed + position * stepBytes();
      LhsRows lhs = selectLhs(block.row, block.rows);
      auto [begin, end] = termsOf(step);
      if (layout.isPaired())
        header.storeIndex(packPaired(b, lhs, begin, end, header + headerBytes));
      else if (layout.hasQuads())
        packQuads(b, lhs, begin, end, header + headerBytes);
      else
        packWidened(b, lhs, begin, end, header + headerBytes);
    });
  };
  if (layout.isPaired())
    b.when(hasBf16Dot(b), packSteps);
  else
    packSteps();
}

Rows ProductLoops::findStart(const Task &task, const Step &step) {
  auto fromOwnWork = [&] {
    Pointer top = task.stack + (step.level + step.merges) * levelStride();
    Value continues = step.start == MC2_START_STACK;
    return Values{b.select(continues, top, b.null(sumType())).get(),
                  Index(layout.columns).get(b)};
  };
  auto fromSeed = [&] {
    Rows seed = readPart(b, product.seed, 0, b.getF32Type())
                    .from(task.row, task.column);
    return Values{seed.first.get(), seed.stride.get(b)};
  };
  Values start = product.seed ? b.choose(step.start == MC2_START_SEED, fromSeed,
                                         fromOwnWork)
                              : fromOwnWork();
  return {b.pointer(start[0], sumType()), b.index(start[1])};
}

Rows ProductLoops::findResult(const Task &task, const Step &step) {
  Rows stack{task.stack + step.level * levelStride(), layout.columns};
  if (!product.partials)
    return stack;
  // The last store of a subtree goes straight into the slot.
  Index output = step.output;
  if (layout.hasQuads())
    output = b.select(step.end * termsPerWord < product.weights.rows, -1, 0);
  Rows slot = product.partials->rows().from(
      task.row, output * product.partials->strides[1] + task.column);
  Value stays = output < 0;
  return {b.select(stays, stack.first, slot.first),
          b.select(stays, stack.stride, slot.stride)};
}

Sweep ProductLoops::describeSweep(const Task &task, Index position,
                                  const Step &step, Pointer rhs) {
  Index first = layout.isPaired() ? step.begin - step.begin % 2 : step.begin;
  Pointer header = task.block.packed + position * stepBytes();
  return {.rows = task.rows,
          .lhs =
              (header + headerBytes).as(sumType()) + task.offset * lhsPitch(),
          .rhs = rhs,
          .begin = step.begin - first,
          .end = step.end - first,
          .start = findStart(task, step),
          .stack = task.stack + step.level * levelStride(),
          .levelStride = levelStride(),
          .merges = step.merges,
          .result = findResult(task, step)};
}

void ProductLoops::emitQuantizedStep(const Task &task, Index position,
                                     const Scales &scales) {
  Step step = plan[position];
  Sweep sweep = describeSweep(task, position, step, layout.getRows(task.panel));
  Value decodesInRegisters = task.rows <= mostRowsOnCodes;
  withCodes(b, product.weights, product.packedWeights, scales,
            {step.begin, step.end - step.begin, product.column + task.column,
             layout.columns},
            task.spare, [&](const Codes &codes) {
              Sweep direct = sweep;
              direct.codes = codes;
              b.when(
                  decodesInRegisters,
                  [&] {
                    emitSweep(b, product.arithmetic, Instruction::Step, direct);
                  },
                  [&] { codes.decodeInto(b, sweep.end, sweep.rhs); });
            });
  b.when(mostRowsOnCodes < task.rows,
         [&] { emitSweep(b, product.arithmetic, Instruction::Step, sweep); });
}

void ProductLoops::emitInt8Sweep(const Sweep &sweep) {
  auto portable = [&] {
    emitSweep(b, product.arithmetic, Instruction::Int8, sweep);
  };
  if (target.int8DotFeatures.empty())
    return portable();
  b.when(
      rt::HasInt8DotOp::create(b, b.getI1Type()),
      [&] { emitSweep(b, product.arithmetic, Instruction::Int8Dot, sweep); },
      portable);
}

void ProductLoops::emitStep(const Task &task, Index position) {
  if (product.scales)
    return emitQuantizedStep(task, position, *product.scales);
  Step step = plan[position];
  auto [begin, end] = termsOf(step);
  Index first = begin - begin % layout.rowGroup;
  Index column = product.column + task.column;
  Values located = b.choose(
      product.packedWeights.isNull(),
      [&] {
        packPanel(b, layout, product.weights, first, end, column, task.panel);
        return Values{task.panel.get(), layout.getRows(task.panel).get()};
      },
      [&] {
        Index number = column / layout.columns;
        Pointer panel = product.packedWeights +
                        number * layout.getBytes(product.weights.rows);
        return Values{panel.get(),
                      (layout.getRows(panel) + first * layout.columns).get()};
      });

  Sweep sweep = describeSweep(task, position, step,
                              b.pointer(located[1], layout.element));
  if (layout.hasQuads())
    return emitInt8Sweep(sweep);
  if (!layout.isPaired()) {
    emitSweep(b, product.arithmetic, Instruction::Step, sweep);
    return;
  }

  // A chain that is continued may hold a subnormal already.
  Value isFresh = step.start == MC2_START_FRESH;
  Value mayUseDot = b.both(hasBf16Dot(b), isFresh);
  Values usesDot = b.choose(
      mayUseDot,
      [&] {
        Index lhsFloor =
            (task.block.packed + position * stepBytes()).loadIndex();
        return Values{isDotExact(
            lhsFloor, b.pointer(located[0], b.getI8Type()).loadIndex())};
      },
      [&] { return Values{mayUseDot}; });
  b.when(
      usesDot.front(),
      [&] { emitSweep(b, product.arithmetic, Instruction::Bf16Dot, sweep); },
      [&] {
        packWidened(b, selectLhs(task.row, task.rows), step.begin, step.end,
                    task.spare);
        sweep.lhs = task.spare.as(b.getF32Type());
        emitSweep(b, product.arithmetic, Instruction::Step, sweep);
      });
}

void ProductLoops::emitFinish(const Task &task, const Finish &finish) {
  Index columns = min(product.columns - task.column, layout.columns);
  b.loop(task.rows, [&](Index line) {
    Index row = task.row + line;
    if (product.resultRows)
      row = (*product.resultRows + row).loadIndex();
    finish.emit(b, task.stack + line * layout.columns, row, task.column,
                columns);
  });
}

void ProductLoops::computeBlock(const Block &block, Pointer threadScratch) {
  // With few panels, threads share out a panel's rows as well.
  Index panels = ceilDiv(product.columns, layout.columns);
  Index threads = b.threadCount();
  Index wanted = ceilDiv(2 * threads - 1, panels);
  Index taskRows = roundUp(ceilDiv(block.rows, wanted), target.tileRows);
  Index groups = ceilDiv(block.rows, taskRows);
  // A row of weights takes about as long to arrive as four rows of x to use it.
  Index cost = (min(taskRows, block.rows) + 4) * plan.steps() *
               (MC2_MAX_STEP * target.tileVectors / 2);

  b.parallel(panels * groups, cost, [&](Index number, Index thread) {
    Index offset = number % groups * taskRows;
    Pointer stack = threadScratch + thread * threadBytes();
    Pointer panel = stack + stackBytes();
    Task task{.block = block,
              .offset = offset,
              .row = block.row + offset,
              .rows = min(taskRows, block.rows - offset),
              .column = number / groups * layout.columns,
              .stack = stack.as(sumType()),
              .panel = panel,
              .spare = panel + panelBytes()};
    b.loop(plan.steps(), [&](Index position) { emitStep(task, position); });
    if (product.finish)
      emitFinish(task, *product.finish);
  });
}

void ProductLoops::emit() {
  Index rows = product.lhs.count;
  Value hasWork = 0 < min(min(rows, product.columns), plan.steps());
  b.when(hasWork, [&] {
    Index fitting = maxBlockBytes / (plan.steps() * (lhsPitch() * wordBytes));
    Index limit = max(min(fitting, target.blockRows), 1);
    blockRows = ceilDiv(rows, ceilDiv(rows, limit));
    blockRows = min(roundUp(blockRows, target.tileRows), min(limit, rows));

    Index packedBytes = plan.steps() * stepBytes();
    b.withScratch(packedBytes + b.threadCount() * threadBytes(),
                  [&](Pointer scratch) {
                    b.loop(0, rows, blockRows, [&](Index row) {
                      Block block{row, min(blockRows, rows - row), scratch};
                      packBlock(block);
                      computeBlock(block, scratch + packedBytes);
                    });
                  });
  });
}

void emitProduct(CpuEmitter &b, const Product &product) {
  ProductLoops(b, product).emit();
}

} // namespace mc2
