#include "compiler/backends/cpu/attention/Attention.h"

#include "compiler/backends/common/Cache.h"
#include "compiler/backends/common/KernelCodegen.h"
#include "compiler/backends/common/PlanReader.h"
#include "compiler/backends/common/Query.h"
#include "compiler/backends/common/Regions.h"
#include "compiler/backends/cpu/attention/Tasks.h"
#include "compiler/backends/cpu/attention/VectorMatrix.h"
#include "compiler/backends/cpu/matmul/MicroKernel.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;

namespace mc2::cpu {

/// Scores are kept as the left operand of a matmul is packed.
static constexpr int64_t chunkKeys = widenedPitch;
static constexpr double infinity = std::numeric_limits<double>::infinity();

namespace {

/// `acc + a * b` for an f32 and an element of the keys or values.
class Multiplication {
public:
  Multiplication(CpuEmitter &b, Type element);
  const Arithmetic &get() const { return arithmetic; }

private:
  Region step, combine;
  Arithmetic arithmetic;
};

class Attention {
public:
  Attention(CpuEmitter &b, kernel::AttentionOp op,
            AttentionScheduleAttr schedule);
  void emit();

private:
  /// A query of one head.
  struct Row {
    Index sequence, head, query;
  };
  /// A thread's memory.
  struct Scratch {
    Pointer queries, scores, sums, totals, maxima, limits, isSeeing, stack,
        panel, joinedKeys;
  };

  Scratch carve(Pointer memory, Index &bytes);
  Row rowAt(Index line);
  Query queryOf(const Row &row) {
    return {b, op, {row.sequence, row.head, row.query}};
  }
  CacheRows rowsOf(const Strided &cache) {
    return {b, op, cache, rowAt(0).sequence, group};
  }
  Pointer scoresAt(Index key, Index line) {
    return scratch.scores + (key / chunkKeys * blockRows + line) * chunkKeys +
           key % chunkKeys;
  }
  /// For the keys from `key` on: whether the masks let them through, and what
  /// is added to their scores, if anything.
  using Masking = std::pair<Lanes, std::optional<Lanes>>;
  std::function<Masking(Index key, int64_t lanes)> getMasks(const Row &row);

  void emitTask();
  Index dropHiddenEnd(const Row &row, Index limit);
  std::pair<Index, Index> prepareRows();
  Rows getPanelOfKeys(Index key, Index end);
  void multiplyKeys(Index first, Index end);
  void maskScores(Index first, Index count);
  void exponentiate(Index first, Index count);
  void multiplyValues(Index first, Index count);
  void multiplyPanels(Index first, Index count, const Rows &own);
  /// Emits `call` on a panel that is read in place if that pays and the panel
  /// is whole, and that `pack` otherwise puts into the scratch.
  void multiply(const Arithmetic &arithmetic, MicroKernelCall call,
                Value isWhole, const InPlace &panel, function_ref<void()> pack);
  void clearSums(Index line);
  void redoSkippingHiddenKeys(Index line);
  void finishRow(Index line);

  CpuEmitter &b;
  kernel::AttentionOp op;
  AttentionScheduleAttr schedule;
  int64_t lanes, panelColumns;
  Strided q, k, v, out;
  Multiplication byKeys, byValues;
  PlanReader plan;
  Index headsPerGroup, sumsPitch, capacity, blockRows = 0;

  // The task that is being emitted.
  Index group = 0, firstRow = 0, rows = 0;
  Scratch scratch;
};

} // namespace

Multiplication::Multiplication(CpuEmitter &b, Type element)
    : arithmetic{
          &step, &combine, b.getF32FloatAttr(0), {element, b.tile.columns, 1}} {
  Type f32 = b.getF32Type();
  b.fill(step, {f32, element, f32}, [&](ValueRange in) {
    Value wide = element == f32 ? in[1] : arith::ExtFOp::create(b, f32, in[1]);
    YieldOp::create(b, math::FmaOp::create(b, in[0], wide, in[2]).getResult());
  });
  b.fill(combine, {f32, f32}, [&](ValueRange in) {
    YieldOp::create(b, arith::AddFOp::create(b, in[0], in[1]).getResult());
  });
}

Attention::Attention(CpuEmitter &b, kernel::AttentionOp op,
                     AttentionScheduleAttr schedule)
    : b(b), op(op), schedule(schedule), lanes(b.lanes),
      panelColumns(b.tile.columns), q(b.inspect(op.getQ())),
      k(b.inspect(op.getK())), v(b.inspect(op.getV())),
      out(b.inspect(op.getOut())), byKeys(b, k.first.getElementType()),
      byValues(b, v.first.getElementType()), plan(b, op.getPlan()),
      headsPerGroup(q.sizes[1] / max(k.sizes[1], 1)),
      sumsPitch(roundUp(v.sizes[3], panelColumns)),
      capacity(getCapacity(b, op)),
      scratch{q.first, q.first, q.first, q.first, q.first,
              q.first, q.first, q.first, q.first, q.first} {}

Attention::Scratch Attention::carve(Pointer memory, Index &bytes) {
  auto take = [&](Type element, Index count) {
    Pointer start = (memory + bytes).as(element);
    bytes = bytes + roundUp(count * start.getElementBytes(), 64);
    return start;
  };
  Type f32 = b.getF32Type();
  Index room = blockRows + b.tile.rows;
  Index panelRows = b.index(Index(MC2_MAX_STEP).get(b));
  return {.queries = take(f32, plan.steps() * blockRows * widenedPitch),
          .scores = take(f32, roundUp(capacity, chunkKeys) * blockRows +
                                  room * chunkKeys),
          .sums = take(f32, blockRows * sumsPitch),
          .totals = take(f32, room),
          .maxima = take(f32, blockRows * lanes),
          .limits = take(b.getIndexType(), blockRows),
          .isSeeing = take(b.getIndexType(), blockRows),
          .stack = take(f32, (plan.levels() * blockRows + 1) * panelColumns),
          .panel = take(b.getI8Type(),
                        PanelLayout{f32, panelColumns, 1}.getBytes(panelRows)),
          .joinedKeys = op.getTable() ? take(k.first.getElementType(),
                                             panelColumns * k.sizes[3])
                                      : k.first};
}

/// Heads change fastest, so that the rows of a block see about the same keys.
Attention::Row Attention::rowAt(Index line) {
  Index row = firstRow + line, token = row / headsPerGroup;
  return {token / q.sizes[2], group * headsPerGroup + row % headsPerGroup,
          token % q.sizes[2]};
}

std::function<Attention::Masking(Index, int64_t)>
Attention::getMasks(const Row &row) {
  auto rowOf = [&](Value mask) -> std::optional<Pointer> {
    if (!mask)
      return std::nullopt;
    Strided tensor = b.inspect(mask);
    SmallVector<Index> indices{row.sequence, row.head, row.query};
    for (auto [index, size] : llvm::zip(indices, tensor.sizes))
      index = min(index, size - 1);
    return tensor.at(indices);
  };
  return [this, mask = rowOf(op.getMask()), keep = rowOf(op.getKeep()),
          start = queryOf(row).getWindowStart()](Index key, int64_t count) {
    Masking masking{Lanes(b, b.splat(count, b.getBoolAttr(true))),
                    std::nullopt};
    if (keep)
      masking.first = {b, Line::contiguous(*keep).load(b, key, count)};
    if (op.getWindow())
      masking.first = masking.first & !(Lanes::countFrom(b, count, key) <
                                        Lanes::of(b, count, start));
    if (mask) {
      Lanes term = loadWidened(b, *mask + key, count);
      auto type = cast<FloatType>(mask->getElementType());
      float lowest =
          APFloat::getLargest(type.getFloatSemantics(), /*Negative=*/true)
              .convertToFloat();
      masking = {masking.first & !(term <= lowest), term};
    }
    return masking;
  };
}

/// Lowers `limit` past whole runs of keys that the masks hide. Models spell
/// causal attention as a mask whenever there is padding or a cache.
Index Attention::dropHiddenEnd(const Row &row, Index limit) {
  if (!op.getMask() && !op.getKeep())
    return limit;
  constexpr int64_t run = 32;
  auto masks = getMasks(row);
  return b.foldIndex(limit / run, limit, [&](Index number, Index end) {
    return b.chooseIndex(
        end == limit - number * run,
        [&] {
          return b.select(masks(end - run, run).first.any(), end, end - run);
        },
        end);
  });
}

/// Returns the range of the keys that any row may see.
std::pair<Index, Index> Attention::prepareRows() {
  Values range = b.fold(
      0, rows, 1, {capacity.get(b), Index(0).get(b)},
      [&](Index line, const Values &known) {
        Row row = rowAt(line);
        b.loop(plan.steps(), [&](Index number) {
          Step step = plan[number];
          packWidened(
              b,
              {{q.at({row.sequence, row.head, row.query}), 0}, std::nullopt, 1},
              step.begin, step.end,
              scratch.queries + (number * blockRows + line) * widenedPitch);
        });
        Query query = queryOf(row);
        Index limit = dropHiddenEnd(row, query.countKeys());
        (scratch.limits + line).storeIndex(limit);
        (scratch.isSeeing + line).storeIndex(0);
        clearSums(line);
        (scratch.totals + line).store(b.splat(1, b.getF32FloatAttr(0)));
        (scratch.maxima + line * lanes)
            .store(b.splat(lanes, b.getF32FloatAttr(-infinity)));
        return Values{min(b.index(known[0]), query.getWindowStart()).get(b),
                      max(b.index(known[1]), limit).get(b)};
      });
  return {b.index(range[0]), b.index(range[1])};
}

void Attention::multiply(const Arithmetic &arithmetic, MicroKernelCall call,
                         Value isWhole, const InPlace &panel,
                         function_ref<void()> pack) {
  b.when(
      b.both(rows <= schedule.getUnpackedRows(), isWhole),
      [&] {
        MicroKernelCall direct = call;
        direct.inPlace = panel;
        emitMicroKernel(b, arithmetic, Instruction::Step, direct);
      },
      [&] {
        pack();
        emitMicroKernel(b, arithmetic, Instruction::Step, call);
      });
}

/// Keys are read where they lie, unless a block ends inside the panel.
Rows Attention::getPanelOfKeys(Index key, Index end) {
  CacheRows keys = rowsOf(k);
  Rows own = keys.from(key), joined{scratch.joinedKeys, k.sizes[3]};
  if (!op.getTable())
    return own;
  Index count = min(end - key, panelColumns);
  Value isCut = keys.countFrom(key) < count;
  b.loop(b.select(isCut, count, 0), [&](Index each) {
    copyElements(b, keys[key + each], joined[each], k.sizes[3]);
  });
  return {b.select(isCut, joined.first, own.first),
          b.select(isCut, joined.stride, own.stride)};
}

void Attention::multiplyKeys(Index first, Index end) {
  const PanelLayout &layout = byKeys.get().layout;
  Index levelStride = blockRows * panelColumns;
  b.loop(first, end, panelColumns, [&](Index key) {
    Rows own = getPanelOfKeys(key, end);
    Index readable =
        max(rowsOf(k).countFrom(key), min(end - key, panelColumns));
    Weights keys({own.first, {readable, k.sizes[3]}, {own.stride, 1}},
                 /*transposed=*/true);
    b.loop(plan.steps(), [&](Index number) {
      Step step = plan[number];
      Pointer level = scratch.stack + step.level * levelStride;
      Value isLast = number + 1 == plan.steps();
      multiply(byKeys.get(),
               {.rows = rows,
                .lhs = scratch.queries + number * blockRows * widenedPitch,
                .rhs = layout.getRows(scratch.panel),
                .begin = 0,
                .end = step.end - step.begin,
                .start = {b.select(step.start == MC2_START_STACK,
                                   level + step.merges * levelStride,
                                   b.null(b.getF32Type())),
                          panelColumns},
                .stack = level,
                .levelStride = levelStride,
                .merges = step.merges,
                .result = {b.select(isLast, scoresAt(key, 0), level),
                           b.select(isLast, chunkKeys, panelColumns)}},
               panelColumns <= readable,
               InPlace::ofColumns(b, own, step.begin, 2 * panelColumns), [&] {
                 packPanel(b, layout, keys, step.begin, step.end, 0,
                           scratch.panel);
               });
    });
  });
}

/// A hidden key gets the score -inf. The maximum may miss a NaN, or take the
/// wrong zero: neither shows in the result.
void Attention::maskScores(Index first, Index count) {
  b.loop(rows, [&](Index line) {
    auto masks = getMasks(rowAt(line));
    Pointer scores = scoresAt(first, line),
            maxima = scratch.maxima + line * lanes;
    Index seen =
        max(min((scratch.limits + line).loadIndex() - first, count), 0);
    auto update = [&](Index key, const Values &state) {
      Lanes largest(b, state[0]), sees(b, state[1]);
      Lanes score = Lanes(b, (scores + key).load(sees.size())) *
                    Lanes::of(b, sees.size(), op.getScale());
      auto [isVisible, term] = masks(first + key, sees.size());
      score = select(isVisible, term ? score + *term : score, -infinity);
      (scores + key).store(score.get());
      return Values{select(largest < score, score, largest).get(),
                    (sees | isVisible).get()};
    };
    Index whole = seen - seen % lanes;
    for (int64_t width : {lanes, int64_t{1}}) {
      Values state = b.fold(
          width == 1 ? whole : 0, width == 1 ? seen : whole, width,
          {maxima.load(width), b.splat(width, b.getBoolAttr(false))}, update);
      maxima.store(state[0]);
      b.when(Lanes(b, state[1]).any(),
             [&] { (scratch.isSeeing + line).storeIndex(1); });
    }
    b.forEachVector(roundUp(count, 2 * lanes) - seen, [&](Index key,
                                                          int64_t width) {
      (scores + seen + key).store(b.splat(width, b.getF32FloatAttr(-infinity)));
    });
  });
}

void Attention::exponentiate(Index first, Index count) {
  b.loop(rows, [&](Index line) {
    Lanes largest =
        Lanes(b, (scratch.maxima + line * lanes).load(1)).repeat(2 * lanes);
    Pointer scores = scoresAt(first, line);
    b.loop(0, count, 2 * lanes, [&](Index key) {
      Lanes score(b, (scores + key).load(2 * lanes));
      (scores + key).store(applyRoutine(Routine::Exp, score - largest).get());
    });
  });
  // Each total is one chain, so several rows advance together. Those past the
  // last are scratch.
  int64_t together = b.tile.rows;
  b.loop(0, rows, together, [&](Index line) {
    Pointer totals = scratch.totals + line, scores = scoresAt(first, line);
    Values start;
    for (int64_t each = 0; each < together; ++each)
      start.push_back((totals + each).load(1));
    Values sums = b.fold(0, count, 1, start, [&](Index key, Values running) {
      for (auto [each, sum] : llvm::enumerate(running))
        sum = (Lanes(b, sum) +
               Lanes(b, (scores + key + static_cast<int64_t>(each) * chunkKeys)
                            .load(1)))
                  .get();
      return running;
    });
    for (auto [each, sum] : llvm::enumerate(sums))
      (totals + static_cast<int64_t>(each)).store(sum);
  });
}

void Attention::multiplyValues(Index first, Index count) {
  CacheRows values = rowsOf(v);
  auto multiplyRun = [&](Index begin, Index end) {
    // A panel of one row has too few chains to hide their latency.
    b.when(
        rows == 1,
        [&] {
          addScaledRows(b, scoresAt(begin, 0), values.from(begin), end - begin,
                        v.sizes[3], scratch.sums);
        },
        [&] { multiplyPanels(begin, end - begin, values.from(begin)); });
  };
  Index end = first + count, size = v.sizes[2];
  if (!op.getTable())
    return multiplyRun(first, end);
  // The chains go on from block to block.
  b.loop(first - first % size, end, size, [&](Index begin) {
    multiplyRun(max(begin, first), min(begin + size, end));
  });
}

void Attention::multiplyPanels(Index first, Index count, const Rows &own) {
  const PanelLayout &layout = byValues.get().layout;
  Weights values({own.first, {count, v.sizes[3]}, {own.stride, 1}},
                 /*transposed=*/false);
  // A request's next block is most often the next in the cache.
  Index ahead = op.getTable() ? v.strides[0] : v.strides[2] * chunkKeys;
  b.loop(0, v.sizes[3], panelColumns, [&](Index column) {
    Pointer sums = scratch.sums + column;
    multiply(byValues.get(),
             {.rows = rows,
              .lhs = scoresAt(first, 0),
              .rhs = layout.getRows(scratch.panel),
              .begin = 0,
              .end = count,
              .start = {sums, sumsPitch},
              .stack = scratch.stack,
              .levelStride = 0,
              .merges = 0,
              .result = {sums, sumsPitch}},
             column + panelColumns <= v.sizes[3],
             {own.from(0, column), /*hasColumns=*/false, ahead}, [&] {
               packPanel(b, layout, values, 0, count, column, scratch.panel);
             });
  });
}

void Attention::clearSums(Index line) {
  b.loop(0, sumsPitch, lanes, [&](Index column) {
    (scratch.sums + line * sumsPitch + column)
        .store(b.splat(lanes, b.getF32FloatAttr(0)));
  });
}

void Attention::redoSkippingHiddenKeys(Index line) {
  clearSums(line);
  auto masks = getMasks(rowAt(line));
  b.loop((scratch.limits + line).loadIndex(), [&](Index key) {
    b.when(masks(key, 1).first.first(), [&] {
      addScaledRows(b, scoresAt(key, line), rowsOf(v).from(key), 1, v.sizes[3],
                    scratch.sums + line * sumsPitch);
    });
  });
}

void Attention::finishRow(Index line) {
  Pointer sums = scratch.sums + line * sumsPitch;
  Value sees = 0 < (scratch.isSeeing + line).loadIndex();
  // The tiles add 0 * v for a hidden key. That changes a sum only if it makes
  // a NaN of it, or the other zero.
  Values isInDoubt = b.fold(
      0, v.sizes[3], lanes, b.splat(lanes, b.getBoolAttr(false)),
      [&](Index column, const Values &earlier) {
        Lanes isUsed = Lanes::countFrom(b, lanes, column) <
                       Lanes::of(b, lanes, v.sizes[3]);
        Lanes isPlain = 0 < abs(Lanes(b, (sums + column).load(lanes)));
        return Values{(Lanes(b, earlier.front()) | (isUsed & !isPlain)).get()};
      });
  b.when(b.both(sees, Lanes(b, isInDoubt.front()).any()),
         [&] { redoSkippingHiddenKeys(line); });

  Row row = rowAt(line);
  Pointer results = out.at({row.sequence, row.head, row.query});
  Lanes total(b, (scratch.totals + line).load(1));
  b.forEachVector(v.sizes[3], [&](Index column, int64_t width) {
    Lanes mean = Lanes(b, (sums + column).load(width)) / total.repeat(width);
    (results + column)
        .store(roundTo(select(Lanes::of(b, width, sees), mean, 0),
                       results.getElementType())
                   .get());
  });
}

void Attention::emitTask() {
  Index begin = 0, end = 0;
  std::tie(begin, end) = prepareRows();
  begin = op.getWindow() ? begin - begin % chunkKeys : 0;
  b.loop(begin, end, chunkKeys, [&](Index first) {
    Index count = min(end - first, chunkKeys);
    multiplyKeys(first, first + count);
    maskScores(first, count);
  });
  b.loop(rows, [&](Index line) {
    Pointer maxima = scratch.maxima + line * lanes;
    maxima.store(Lanes(b, maxima.load(lanes))
                     .collapse([](Lanes left, Lanes right) {
                       return select(left < right, right, left);
                     })
                     .get());
  });
  b.loop(begin, end, chunkKeys, [&](Index first) {
    Index count = min(end - first, chunkKeys);
    exponentiate(first, count);
    multiplyValues(first, count);
  });
  b.loop(rows, [&](Index line) { finishRow(line); });
}

void Attention::emit() {
  b.when(0 < q.sizes[0] * q.sizes[1] * q.sizes[2], [&] {
    AttentionTasks tasks(b, op, schedule.getBlockRows());
    blockRows = tasks.getMostRows();
    Index threadBytes = 0, listBytes = roundUp(tasks.getListBytes(), 64);
    carve(b.null(b.getI8Type()), threadBytes);
    Index cost = (blockRows + 4) * capacity * (q.sizes[3] + v.sizes[3]) / lanes;
    Index bytes = listBytes + b.threadCount() * threadBytes;
    b.withScratch(bytes, [&](Pointer memory) {
      b.parallel(tasks.list(memory), cost, [&](Index number, Index thread) {
        AttentionTasks::Task task = tasks.get(memory, number);
        group = task.group;
        firstRow = task.firstRow;
        rows = task.rows;
        Index offset = listBytes + thread * threadBytes;
        scratch = carve(memory, offset);
        emitTask();
      });
    });
  });
}

void emitAttention(CpuEmitter &b, kernel::AttentionOp op,
                   AttentionScheduleAttr schedule) {
  Attention(b, op, schedule).emit();
}

} // namespace mc2::cpu
