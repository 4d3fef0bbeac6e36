#include "compiler/target/ProductStep.h"

#include "compiler/target/Bf16Dot.h"
#include "compiler/target/Int8.h"

using namespace mlir;

namespace mc2 {

static constexpr int64_t leastRowsToWiden = 48;

std::pair<Index, Index> termsOf(const Product &product, const Step &step) {
  if (!product.arithmetic.layout.hasQuads())
    return {step.begin, step.end};
  return {step.begin * termsPerWord,
          min(step.end * termsPerWord, product.weights.rows)};
}

Index StepEmitter::panelBytes() {
  // A step that begins at an odd term takes the one before along.
  int64_t terms =
      layout.hasQuads() ? MC2_MAX_STEP * termsPerWord : MC2_MAX_STEP + 1;
  return roundUp(layout.getBytes(b.index(Index(terms).get(b))), cacheLineBytes);
}

Index StepEmitter::spareBytes() {
  if (product.scales)
    return panelBytes();
  return blockRows * (layout.isPaired() ? widenedPitch * wordBytes : 0);
}

Index StepEmitter::scratchBytes() {
  int64_t widenedRows = hasNarrowFloats() ? MC2_MAX_STEP : 0;
  return panelBytes() + spareBytes() + widenedRows * layout.columns * wordBytes;
}

/// With few rows, packing takes longer than the sweep, and so does the
/// fetching.
Index StepEmitter::fetchDistance(const PanelTask &task) {
  // Further ahead, rows a power of two apart push each other out of the cache.
  constexpr int64_t rowsAhead = 16;
  const Weights &weights = product.weights;
  Index downThePanel =
      b.select(weights.columnStride == 1, rowsAhead * weights.rowStride,
               MC2_MAX_STEP / 2);
  return b.select(task.rows < manyRows,
                  b.select(isSliced, layout.columns, downThePanel), 0);
}

Rows StepEmitter::findStart(const PanelTask &task, const Step &step) {
  auto fromOwnWork = [&] {
    Pointer top = task.stack + (step.level + step.merges) * levelStride;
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

Rows StepEmitter::findResult(const PanelTask &task, const Step &step) {
  Rows stack{task.stack + step.level * levelStride, layout.columns};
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

Sweep StepEmitter::describeSweep(const PanelTask &task, const PackedStep &step,
                                 Pointer rhs) {
  Index first = layout.isPaired() ? step.begin - step.begin % 2 : step.begin;
  return {.rows = task.rows,
          .lhs = step.lhs.as(sumType()),
          .rhs = rhs,
          .begin = step.begin - first,
          .end = step.end - first,
          .start = findStart(task, step),
          .stack = task.stack + step.level * levelStride,
          .levelStride = levelStride,
          .merges = step.merges,
          .result = findResult(task, step)};
}

void StepEmitter::emitQuantizedStep(const PanelTask &task,
                                    const PackedStep &step,
                                    const Scales &scales) {
  Sweep sweep = describeSweep(task, step, layout.getRows(panelOf(task)));
  Value decodesInRegisters = task.rows <= mostRowsOnCodes;
  withCodes(b, product.weights, product.packedWeights, scales,
            {step.begin, step.end - step.begin, product.column + task.column,
             layout.columns},
            spareOf(task), [&](const Codes &codes) {
              Sweep direct = sweep;
              direct.codes = codes;
              b.when(
                  decodesInRegisters,
                  [&] {
                    emitSweep(b, product.arithmetic, Instruction::Step, direct);
                  },
                  [&] { codes.decodeInto(b, sweep.end, sweep.rhs); });
            });
  // Decoding has fetched the next codes already.
  sweep.lookahead = {panelOf(task), /*runs=*/0, 0, 0};
  b.when(mostRowsOnCodes < task.rows,
         [&] { emitSweep(b, product.arithmetic, Instruction::Step, sweep); });
}

void StepEmitter::emitInt8Sweep(const Sweep &sweep) {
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

void StepEmitter::emitFloatSweep(const PanelTask &task, Sweep sweep) {
  if (!hasNarrowFloats())
    return emitSweep(b, product.arithmetic, Instruction::Step, sweep);
  // Widening takes the ports that multiply, so many rows share it.
  Sweep wide = sweep;
  sweep.lookahead.reset();
  b.when(
      task.rows < leastRowsToWiden,
      [&] { emitSweep(b, product.arithmetic, Instruction::Step, sweep); },
      [&] {
        widenPanel(b, layout, sweep.rhs, sweep.begin, sweep.end,
                   widenedOf(task));
        Arithmetic arithmetic = product.arithmetic;
        arithmetic.layout = {b.getF32Type(), layout.columns, /*rowGroup=*/1};
        wide.rhs = widenedOf(task).as(b.getF32Type());
        wide.begin = 0;
        wide.end = sweep.end - sweep.begin;
        emitSweep(b, arithmetic, Instruction::Step, wide);
      });
}

void StepEmitter::emitPairedSweep(const PanelTask &task, const PackedStep &step,
                                  Pointer panel, const Sweep &sweep) {
  // A chain that is continued may hold a subnormal already.
  Value mayUseDot = b.both(mayPair, step.start == MC2_START_FRESH);
  Values usesDot = b.choose(
      mayUseDot,
      [&] {
        return Values{isDotExact(step.header.loadIndex(), panel.loadIndex())};
      },
      [&] { return Values{mayUseDot}; });
  b.when(
      usesDot.front(),
      [&] { emitSweep(b, product.arithmetic, Instruction::Bf16Dot, sweep); },
      [&] {
        b.when(mayPair, [&] {
          packWidened(b, product.lhs.slice(task.row, task.rows), step.begin,
                      step.end, spareOf(task));
        });
        Sweep plain = sweep;
        plain.lhs = b.select(mayPair, spareOf(task).as(sumType()), sweep.lhs);
        emitFloatSweep(task, plain);
      });
}

/// For the step that starts at `row` of the caller's own weights.
Lookahead StepEmitter::findUnpackedAhead(Index row, Index column) {
  const Weights &weights = product.weights;
  int64_t bytes = layout.getElementBytes();
  int64_t terms = MC2_MAX_STEP * (layout.hasQuads() ? termsPerWord : 1);
  // After a panel's last step comes the first of the next.
  Value goesOn = row < weights.rows;
  Pointer first =
      weights.first + b.select(goesOn, row, 0) * weights.rowStride +
      (column + b.select(goesOn, 0, layout.columns)) * weights.columnStride;

  constexpr int64_t lines = Lookahead::linesPerRun;
  Value byRows = weights.columnStride == 1;
  Index rowBytes = weights.rowStride * bytes;
  // A run is one wide row, or four narrow ones; of a column it is every other
  // line, each of which the CPU fetches with its neighbour.
  bool isWide = layout.columns * bytes > cacheLineBytes;
  return {first.as(b.getI8Type()),
          b.select(byRows, isWide ? terms : terms / lines, layout.columns),
          b.select(byRows, isWide ? rowBytes : rowBytes * lines,
                   weights.columnStride * bytes),
          b.select(byRows, isWide ? layout.columns * bytes / lines : rowBytes,
                   terms * bytes / lines)};
}

void StepEmitter::emit(const PanelTask &task, const PackedStep &step) {
  if (product.scales)
    return emitQuantizedStep(task, step, *product.scales);
  auto [begin, end] = termsOf(product, step);
  Index first = begin - begin % layout.rowGroup;
  Index column = product.column + task.column;
  auto describe = [&](Pointer panel, Pointer rows, const Lookahead &ahead) {
    return Values{panel.get(),          rows.get(),
                  ahead.first.get(),    ahead.runs.get(b),
                  ahead.advance.get(b), ahead.spacing.get(b)};
  };
  Values located = b.choose(
      product.packedWeights.isNull(),
      [&] {
        packPanel(b, layout, product.weights, first, end, column, panelOf(task),
                  fetchDistance(task));
        return describe(panelOf(task), layout.getRows(panelOf(task)),
                        findUnpackedAhead(end, column));
      },
      [&] {
        Index number = column / layout.columns;
        Pointer panel = product.packedWeights +
                        number * layout.getBytes(product.weights.rows);
        Pointer rows = layout.getRows(panel);
        Index bytes =
            (end - begin) * (layout.columns * layout.getElementBytes());
        return describe(
            panel, rows + first * layout.columns,
            Lookahead::contiguous(
                (rows + end * layout.columns).as(b.getI8Type()), bytes));
      });

  Sweep sweep =
      describeSweep(task, step, b.pointer(located[1], layout.element));
  sweep.lookahead = {b.pointer(located[2], b.getI8Type()), b.index(located[3]),
                     b.index(located[4]), b.index(located[5])};
  sweep.hasNextStep = b.select(product.packedWeights.isNull(), 0, 1);
  if (layout.hasQuads())
    emitInt8Sweep(sweep);
  else if (layout.isPaired())
    emitPairedSweep(task, step, b.pointer(located[0], b.getI8Type()), sweep);
  else
    emitFloatSweep(task, sweep);
}

} // namespace mc2
