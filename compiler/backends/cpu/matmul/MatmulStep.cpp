#include "compiler/backends/cpu/matmul/MatmulStep.h"

#include "compiler/backends/cpu/matmul/Bf16Dot.h"
#include "compiler/backends/cpu/matmul/Int8.h"

using namespace mlir;

namespace mc2::cpu {

std::pair<Index, Index> termsOf(const Matmul &matmul, const Step &step) {
  if (!matmul.arithmetic.layout.hasQuads())
    return {step.begin, step.end};
  return {step.begin * termsPerWord,
          min(step.end * termsPerWord, matmul.weights.rows)};
}

Index StepEmitter::panelBytes() {
  // A step that begins at an odd term takes the one before along.
  int64_t terms =
      layout.hasQuads() ? MC2_MAX_STEP * termsPerWord : MC2_MAX_STEP + 1;
  return roundUp(layout.getBytes(b.index(Index(terms).get(b))), cacheLineBytes);
}

Index StepEmitter::spareBytes() {
  if (matmul.scales)
    return panelBytes();
  return blockRows * (layout.isPaired() ? widenedPitch * wordBytes : 0);
}

Index StepEmitter::scratchBytes() {
  int64_t widenedRows = hasNarrowFloats() ? MC2_MAX_STEP : 0;
  return panelBytes() + spareBytes() + widenedRows * layout.columns * wordBytes;
}

/// With few rows, packing takes longer than the micro-kernel, and so does the
/// prefetching.
Index StepEmitter::prefetchDistance(const PanelTask &task) {
  // Further ahead, rows a power of two apart push each other out of the cache.
  constexpr int64_t rowsAhead = 16;
  const Weights &weights = matmul.weights;
  Index downThePanel =
      b.select(weights.columnStride == 1, rowsAhead * weights.rowStride,
               MC2_MAX_STEP / 2);
  return b.select(task.rows < b.tile.unrollFromRows,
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
    Rows seed =
        readPart(b, matmul.seed, 0, b.getF32Type()).from(task.row, task.column);
    return Values{seed.first.get(), task.spacing.value_or(seed.stride).get(b)};
  };
  Values start = matmul.seed ? b.choose(step.start == MC2_START_SEED, fromSeed,
                                        fromOwnWork)
                             : fromOwnWork();
  return {b.pointer(start[0], sumType()), b.index(start[1])};
}

Rows StepEmitter::findResult(const PanelTask &task, const Step &step) {
  Rows stack{task.stack + step.level * levelStride, layout.columns};
  if (!matmul.partials)
    return stack;
  // The last store of a subtree goes straight into the slot.
  Index output = step.output;
  if (layout.hasQuads())
    output = b.select(step.end * termsPerWord < matmul.weights.rows, -1, 0);
  Rows slot = matmul.partials->rows().from(
      task.row, output * matmul.partials->strides[1] + task.column);
  Value stays = output < 0;
  return {b.select(stays, stack.first, slot.first),
          b.select(stays, stack.stride, task.spacing.value_or(slot.stride))};
}

MicroKernelCall StepEmitter::describeCall(const PanelTask &task,
                                          const PackedStep &step, Pointer rhs) {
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
  MicroKernelCall call =
      describeCall(task, step, layout.getRows(panelOf(task)));
  Value dequantizesInRegisters = task.rows <= mostRowsOnCodes;
  withCodes(b, matmul.weights, matmul.packedWeights, scales,
            {step.begin, step.end - step.begin, matmul.column + task.column,
             layout.columns},
            spareOf(task), [&](const Codes &codes) {
              MicroKernelCall direct = call;
              direct.codes = codes;
              b.when(
                  dequantizesInRegisters,
                  [&] {
                    emitMicroKernel(b, matmul.arithmetic, Instruction::Step,
                                    direct);
                  },
                  [&] { codes.dequantizeInto(b, call.end, call.rhs); });
            });
  // Dequantising has prefetched the next codes already.
  call.lookahead = {panelOf(task), /*runs=*/0, 0, 0};
  b.when(mostRowsOnCodes < task.rows, [&] {
    emitMicroKernel(b, matmul.arithmetic, Instruction::Step, call);
  });
}

void StepEmitter::emitInt8Call(const MicroKernelCall &call) {
  auto portable = [&] {
    emitMicroKernel(b, matmul.arithmetic, Instruction::Int8, call);
  };
  if (b.int8Dot.empty())
    return portable();
  b.when(
      rt::HasInt8DotOp::create(b, b.getI1Type()),
      [&] {
        emitMicroKernel(b, matmul.arithmetic, Instruction::Int8Dot, call);
      },
      portable);
}

void StepEmitter::emitFloatCall(const PanelTask &task, MicroKernelCall call) {
  if (!hasNarrowFloats())
    return emitMicroKernel(b, matmul.arithmetic, Instruction::Step, call);
  // Widening takes the ports that multiply, so many rows share it.
  MicroKernelCall wide = call;
  call.lookahead.reset();
  b.when(
      task.rows < matmul.schedule.getWidenFromRows(),
      [&] { emitMicroKernel(b, matmul.arithmetic, Instruction::Step, call); },
      [&] {
        widenPanel(b, layout, call.rhs, call.begin, call.end, widenedOf(task));
        Arithmetic arithmetic = matmul.arithmetic;
        arithmetic.layout = {b.getF32Type(), layout.columns, /*rowGroup=*/1};
        wide.rhs = widenedOf(task).as(b.getF32Type());
        wide.begin = 0;
        wide.end = call.end - call.begin;
        emitMicroKernel(b, arithmetic, Instruction::Step, wide);
      });
}

void StepEmitter::emitPairedCall(const PanelTask &task, const PackedStep &step,
                                 Pointer panel, const MicroKernelCall &call) {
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
      [&] {
        emitMicroKernel(b, matmul.arithmetic, Instruction::Bf16Dot, call);
      },
      [&] {
        b.when(mayPair, [&] {
          packWidened(b, matmul.lhs.slice(task.row, task.rows), step.begin,
                      step.end, spareOf(task));
        });
        MicroKernelCall plain = call;
        plain.lhs = b.select(mayPair, spareOf(task).as(sumType()), call.lhs);
        emitFloatCall(task, plain);
      });
}

/// For the step that starts at `row` of the caller's own weights.
Lookahead StepEmitter::findUnpackedAhead(Index row, Index column) {
  const Weights &weights = matmul.weights;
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
  // line, each of which the CPU prefetches with its neighbour.
  bool isWide = layout.columns * bytes > cacheLineBytes;
  return {first.as(b.getI8Type()),
          b.select(byRows, isWide ? terms : terms / lines, layout.columns),
          b.select(byRows, isWide ? rowBytes : rowBytes * lines,
                   weights.columnStride * bytes),
          b.select(byRows, isWide ? layout.columns * bytes / lines : rowBytes,
                   terms * bytes / lines)};
}

void StepEmitter::emitInPlaceStep(const PanelTask &task,
                                  const PackedStep &step) {
  const Weights &weights = matmul.weights;
  Rows columns = Rows{weights.first, weights.columnStride}.from(matmul.column +
                                                                task.column);
  MicroKernelCall call = describeCall(task, step, columns.first);
  call.inPlace = InPlace::ofColumns(b, columns, step.begin, layout.columns);
  emitMicroKernel(b, matmul.arithmetic, Instruction::Step, call);
}

void StepEmitter::emitForGroup(const PanelTask &task, const PackedStep &step) {
  Index panelBytes = layout.getBytes(matmul.weights.rows);
  Pointer panel = matmul.packedWeights +
                  (matmul.column + task.column) / layout.columns * panelBytes;
  MicroKernelCall call = describeCall(
      task, step, layout.getRows(panel) + step.begin * layout.columns);
  call.panelPitch = task.spacing.value_or(0) / layout.columns * panelBytes;
  emitMicroKernel(b, matmul.arithmetic, Instruction::Step, call);
}

void StepEmitter::emit(const PanelTask &task, const PackedStep &step) {
  if (matmul.scales)
    return emitQuantizedStep(task, step, *matmul.scales);
  if (layout.hasQuads())
    return emitPackedStep(task, step);
  Value isWhole =
      matmul.column + task.column + layout.columns <= matmul.weights.columns;
  b.when(
      b.both(isInPlace, isWhole), [&] { emitInPlaceStep(task, step); },
      [&] { emitPackedStep(task, step); });
}

void StepEmitter::emitPackedStep(const PanelTask &task,
                                 const PackedStep &step) {
  auto [begin, end] = termsOf(matmul, step);
  Index first = begin - begin % layout.rowGroup;
  Index column = matmul.column + task.column;
  auto describe = [&](Pointer panel, Pointer rows, const Lookahead &ahead) {
    return Values{panel.get(),          rows.get(),
                  ahead.first.get(),    ahead.runs.get(b),
                  ahead.advance.get(b), ahead.spacing.get(b)};
  };
  Values located = b.choose(
      matmul.packedWeights.isNull(),
      [&] {
        packPanel(b, layout, matmul.weights, first, end, column, panelOf(task),
                  prefetchDistance(task));
        return describe(panelOf(task), layout.getRows(panelOf(task)),
                        findUnpackedAhead(end, column));
      },
      [&] {
        Index number = column / layout.columns;
        Pointer panel = matmul.packedWeights +
                        number * layout.getBytes(matmul.weights.rows);
        Pointer rows = layout.getRows(panel);
        Index bytes =
            (end - begin) * (layout.columns * layout.getElementBytes());
        return describe(
            panel, rows + first * layout.columns,
            Lookahead::contiguous(
                (rows + end * layout.columns).as(b.getI8Type()), bytes));
      });

  MicroKernelCall call =
      describeCall(task, step, b.pointer(located[1], layout.element));
  call.lookahead = {b.pointer(located[2], b.getI8Type()), b.index(located[3]),
                    b.index(located[4]), b.index(located[5])};
  call.hasNextStep = b.select(matmul.packedWeights.isNull(), 0, 1);
  if (layout.hasQuads())
    emitInt8Call(call);
  else if (layout.isPaired())
    emitPairedCall(task, step, b.pointer(located[0], b.getI8Type()), call);
  else
    emitFloatCall(task, call);
}

} // namespace mc2::cpu
