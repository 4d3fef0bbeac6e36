#include "compiler/backends/common/TensorCoreModel.h"

#include "abi/kernel_abi.h"
#include "compiler/backends/common/PlanReader.h"
#include "compiler/backends/common/Regions.h"
#include "compiler/numerics/TensorCoreStep.h"

using namespace mlir;

namespace mc2 {

/// So many rows share the work of taking a step's weights apart.
static constexpr int64_t taskRows = 32;
static constexpr int64_t wordBytes = 4, levels = MC2_TENSOR_CORE_DEPTH + 1;

namespace {

/// Room for `count` factors, with each of their fields in an array of its own.
class FactorBuffer {
public:
  static constexpr int64_t fields = 3;

  FactorBuffer(KernelEmitter &b, Pointer words, int64_t count)
      : b(b), exponents(words), significands(words + count),
        units((words + 2 * count).as(b.getF32Type())) {}

  void store(Index position, const Factor &factor) const {
    (exponents + position).store(factor.exponent.get());
    (significands + position).store(factor.significand.get());
    (units + position).store(factor.unit.get());
  }
  Factor load(Index position, int64_t lanes) const {
    return {{b, (exponents + position).load(lanes)},
            {b, (significands + position).load(lanes)},
            {b, (units + position).load(lanes)}};
  }
  Factor broadcast(Index position, int64_t lanes) const {
    Factor one = load(position, 1);
    return {one.exponent.repeat(lanes), one.significand.repeat(lanes),
            one.unit.repeat(lanes)};
  }

private:
  KernelEmitter &b;
  Pointer exponents, significands, units;
};

/// Up to `taskRows` rows and one vector of columns of `out`.
class Task {
public:
  struct Place {
    Index row, rows, column, columns;
  };

  static int64_t getScratchBytes(int64_t lanes) {
    return wordBytes * (getStackWords(lanes) + getWeightWords(lanes) +
                        termWords + tensorCoreTerms * lanes);
  }

  Task(KernelEmitter &b, kernel::MatmulOp op, int64_t lanes,
       WeightFinder findWeight, const Place &place, Pointer words)
      : b(b), op(op), lanes(lanes), findWeight(findWeight), place(place),
        element(op.getLhs().getType().getElementType()),
        stack(words.as(b.getF32Type())),
        weights(b, words + getStackWords(lanes), tensorCoreTerms * lanes),
        terms(b, words + (getStackWords(lanes) + getWeightWords(lanes)),
              tensorCoreTerms),
        padded(
            (words + (getStackWords(lanes) + getWeightWords(lanes) + termWords))
                .as(element)) {}

  void emit();

private:
  static constexpr int64_t termWords = FactorBuffer::fields * tensorCoreTerms;
  static int64_t getWeightWords(int64_t lanes) { return termWords * lanes; }
  static int64_t getStackWords(int64_t lanes) {
    return levels * taskRows * lanes;
  }

  Pointer getSums(Index level, Index row) {
    return stack + (row * levels + level) * lanes;
  }
  /// The entry of `rows` for one of the task's rows.
  Index getListed(Index row) {
    return op.getRows()
               ? b.inspect(op.getRows()).at(place.row + row).loadIndex()
               : place.row + row;
  }
  void clearPadded(int64_t elements) {
    padded.store(b.splat(elements, b.getI16IntegerAttr(0)));
  }
  void forEachElement(function_ref<void(Index, Index)> body) {
    b.loop(place.rows, [&](Index row) {
      b.loop(place.columns, [&](Index lane) { body(row, lane); });
    });
  }

  void start(const Step &step);
  void decodeWeights(Index first, Index count);
  void decodeTerms(Index row, Index first, Index count);
  void accumulate(const Step &step);
  void merge(const Step &step);

  KernelEmitter &b;
  kernel::MatmulOp op;
  int64_t lanes;
  WeightFinder findWeight;
  Place place;
  Type element;
  Pointer stack;
  FactorBuffer weights, terms;
  /// Here the elements at an edge of an operand get their zeros.
  Pointer padded;
};

} // namespace

void Task::start(const Step &step) {
  Index level = step.level + step.merges;
  b.loop(place.rows, [&](Index row) {
    getSums(level, row).store(b.splat(lanes, op.getInit()));
  });
  if (!op.getSeed())
    return;
  b.when(step.start == MC2_START_SEED, [&] {
    Rows seeds = readPart(b, op.getSeed(), 0, b.getF32Type())
                     .from(place.row, place.column);
    forEachElement([&](Index row, Index lane) {
      (getSums(level, row) + lane).store((seeds[row] + lane).load(1));
    });
  });
}

void Task::decodeWeights(Index first, Index count) {
  Index column = place.column;
  if (op.getFirstColumn())
    column = column + b.index(op.getFirstColumn());
  clearPadded(tensorCoreTerms * lanes);
  b.loop(place.columns, [&](Index lane) {
    b.loop(count, [&](Index term) {
      (padded + term * lanes + lane)
          .store(findWeight(first + term, column + lane).load(1));
    });
  });
  b.loop(tensorCoreTerms, [&](Index term) {
    Lanes bits(b, (padded + term * lanes).load(lanes));
    weights.store(term * lanes, Factor::of(bits, element));
  });
}

void Task::decodeTerms(Index row, Index first, Index count) {
  Pointer given = b.inspect(op.getLhs())
                      .at(op.isPartial() ? getListed(row) : place.row + row) +
                  first;
  Value isShort = count < tensorCoreTerms;
  b.when(isShort, [&] {
    clearPadded(tensorCoreTerms);
    b.loop(count,
           [&](Index term) { (padded + term).store((given + term).load(1)); });
  });
  Lanes bits(b, b.select(isShort, padded, given).load(tensorCoreTerms));
  terms.store(0, Factor::of(bits, element));
}

/// A step in which all terms are padding leaves its accumulator as it is, so
/// the loop need not go on to the end of the block.
void Task::accumulate(const Step &step) {
  b.loop(step.begin, step.end, tensorCoreTerms, [&](Index first) {
    Index count = min(step.end - first, tensorCoreTerms);
    decodeWeights(first, count);
    b.loop(place.rows, [&](Index row) {
      decodeTerms(row, first, count);
      Pointer sums = getSums(step.level + step.merges, row);
      Lanes next = applyTensorCoreStep({b, sums.load(lanes)}, [&](Index term) {
        return std::pair{terms.broadcast(term, lanes),
                         weights.load(term * lanes, lanes)};
      });
      sums.store(next.get());
    });
  });
}

void Task::merge(const Step &step) {
  b.loop(step.merges, [&](Index done) {
    Index level = step.level + step.merges - done;
    b.loop(place.rows, [&](Index row) {
      Pointer left = getSums(level - 1, row);
      left.store(
          applyRegion(b, op.getCombine(),
                      {left.load(lanes), getSums(level, row).load(lanes)}));
    });
  });
}

void Task::emit() {
  PlanReader plan(b, op.getPlan());
  b.loop(plan.steps(), [&](Index number) {
    Step step = plan[number];
    start(step);
    accumulate(step);
    merge(step);
    if (!op.isPartial())
      return;
    b.when(0 <= step.output, [&] {
      forEachElement([&](Index row, Index lane) {
        b.inspect(op.getOut())
            .at({place.row + row, step.output, place.column + lane})
            .store((getSums(step.level, row) + lane).load(1));
      });
    });
  });
  if (!op.isPartial())
    forEachElement([&](Index row, Index lane) {
      finishElement(b, op, (getSums(0, row) + lane).load(1), getListed(row),
                    place.column + lane);
    });
}

void emitTensorCoreModel(KernelEmitter &b, kernel::MatmulOp op, int64_t lanes,
                         WeightFinder findWeight) {
  constexpr int64_t costOfTerm = 16;
  Strided lhs = b.inspect(op.getLhs()), out = b.inspect(op.getOut());
  Index rows = op.isPartial() ? out.sizes.front() : lhs.sizes.front();
  Index columns = out.sizes.back(), strips = ceilDiv(columns, lanes);
  Index cost = (min(rows, taskRows) + 1) * (lhs.sizes[1] + 1) * costOfTerm;
  int64_t threadBytes = static_cast<int64_t>(
      llvm::alignTo(Task::getScratchBytes(lanes), cacheLineBytes));
  b.withScratch(b.threadCount() * threadBytes, [&](Pointer scratch) {
    b.parallel(ceilDiv(rows, taskRows) * strips, cost,
               [&](Index task, Index thread) {
                 Index row = task / strips * taskRows;
                 Index column = task % strips * lanes;
                 Task(b, op, lanes, findWeight,
                      {row, min(rows - row, taskRows), column,
                       min(columns - column, lanes)},
                      (scratch + thread * threadBytes).as(b.getI32Type()))
                     .emit();
               });
  });
}

} // namespace mc2
