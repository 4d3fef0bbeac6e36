// The order for tensor cores, with few rows. A block has a strip of columns,
// and a warp for each leaf, which reads its operands straight into registers.
// The block then adds the leaves along the plan in shared memory.
//
// The weights are the left operand of `mma`, whose other side is the narrower.
// The order of the terms within a step changes no bit, so a thread takes four
// that are neighbours.
#include "compiler/backends/cuda/Hopper.h"
#include "compiler/backends/cuda/matmul/Problem.h"

#include "abi/kernel_abi.h"

using namespace mlir;

namespace mc2::cuda {

static constexpr int64_t mostLeaves = 1 << MC2_TENSOR_CORE_DEPTH;
/// Each four threads of a warp share a line, so a warp loads so many lines.
static constexpr int64_t quad = 4, warpLines = warpSize / quad;

namespace {

/// One thread's work.
class Strip {
public:
  Strip(const Problem &problem, const Chunks &x, const Chunks &weights,
        TensorMatmulScheduleAttr schedule);
  void emit();

private:
  /// Runs `body` on the vector, the lane, the row and the column of each sum.
  void forEachSum(function_ref<void(int64_t, int64_t, Index, Index)> body);
  Lanes chunkOf(const Lanes &term) {
    return (term >> 3) + b.narrow(lane % quad / 2);
  }
  /// Returns this thread's part of the step at `term`, for each of its lines.
  Values load(const Lanes &term, const Lanes &lastChunk);
  Values multiply(const Lanes &term, ArrayRef<Value> loaded, Values sums);
  Values startLeaf(const Step &step);
  Values sumLeaf(const Step &step);
  void addLeaves(Index output);

  const Problem &problem;
  CudaEmitter &b;
  const Chunks &weights;
  int64_t rows, columns, ahead;
  Index lane, firstRow = 0, firstColumn = 0;
  /// Shared memory has each leaf's sums, and then the stacks.
  Rows leaves;
  SmallVector<Pointer> xLines, weightLines;
};

} // namespace

Strip::Strip(const Problem &problem, const Chunks &x, const Chunks &weights,
             TensorMatmulScheduleAttr schedule)
    : problem(problem), b(problem.b), weights(weights),
      rows(schedule.getStreamRows()), columns(schedule.getStreamColumns()),
      ahead(schedule.getStreamTerms()), lane(b.thread() % warpSize),
      leaves{b.sharedMemory(problem.sumType), rows * columns} {
  // Blocks that read the same weights run at the same time.
  Index rowGroups = b.widen(b.narrow(ceilDiv(problem.rows, rows)));
  firstRow = b.block() % rowGroups * rows;
  firstColumn = b.block() / rowGroups * columns;
  // Rows and columns beyond the last repeat it, and their results are dropped.
  Index line = lane / quad, half = lane % 2 * (x.terms / 2);
  for (int64_t row = 0; row < rows; row += warpLines)
    xLines.push_back(x.line(problem.sourceRow(
                         min(firstRow + line + row, problem.rows - 1))) +
                     half);
  for (int64_t column = 0; column < columns; column += warpLines)
    weightLines.push_back(
        weights.line(min(firstColumn + line + column, problem.columns - 1)) +
        half);
}

void Strip::forEachSum(
    function_ref<void(int64_t, int64_t, Index, Index)> body) {
  int64_t vector = 0;
  for (int64_t row = 0; row < rows; row += warpLines)
    for (int64_t column = 0; column < columns;
         column += 2 * warpLines, ++vector)
      for (int64_t place = 0; place < 4; ++place)
        body(vector, place, lane % quad * 2 + (row + place % 2),
             lane / quad + (column + place / 2 * warpLines));
}

Values Strip::load(const Lanes &term, const Lanes &lastChunk) {
  Lanes wanted = chunkOf(term);
  Index chunk = b.widen(select(wanted < lastChunk, wanted, lastChunk));
  Values loaded;
  auto loadAll = [&](ArrayRef<Pointer> lines, Index stride) {
    for (Pointer line : lines)
      loaded.push_back(
          loadChunk(b, line + chunk * stride, weights.terms / 2).get());
  };
  loadAll(weightLines, b.widen(b.narrow(weights.chunkStride)));
  loadAll(xLines, weights.terms);
  return loaded;
}

Values Strip::multiply(const Lanes &term, ArrayRef<Value> loaded, Values sums) {
  Lanes isInside =
      chunkOf(term) < b.narrow(ceilDiv(problem.terms, weights.terms));
  auto words = llvm::map_to_vector(loaded, [&](Value line) {
    return select(isInside.repeat(2), {b, line}, 0);
  });
  Value *sum = sums.begin();
  for (const Lanes &row : ArrayRef(words).drop_front(weightLines.size()))
    for (size_t line = 0; line < weightLines.size(); line += 2, ++sum) {
      Lanes left =
          b.concatenate({b.slice(words[line], 0), b.slice(words[line + 1], 0),
                         b.slice(words[line], 1), b.slice(words[line + 1], 1)});
      *sum = mma(b, weights.getElementType(), left, row, {b, *sum}).get();
    }
  return sums;
}

Values Strip::startLeaf(const Step &step) {
  Values fresh(xLines.size() * weightLines.size() / 2, b.constant(4, 0).get());
  if (!problem.hasSeed())
    return fresh;
  auto seeds = [&] {
    SmallVector<SmallVector<Lanes>> vectors(fresh.size());
    forEachSum([&](int64_t vector, int64_t, Index row, Index column) {
      vectors[vector].push_back(
          problem.seed(firstRow + row, firstColumn + column, 1));
    });
    return llvm::map_to_vector(vectors, [&](ArrayRef<Lanes> lanes) {
      return b.concatenate(lanes).get();
    });
  };
  return b.choose(step.start == MC2_START_SEED, seeds, [&] { return fresh; });
}

/// Once a block of terms is multiplied, its registers take a later one.
Values Strip::sumLeaf(const Step &step) {
  constexpr int64_t blockTerms = MC2_TENSOR_CORE_BLOCK;
  Lanes lastChunk = b.narrow(max(step.end - 1, 0) / weights.terms);
  Values state = startLeaf(step);
  size_t vectors = state.size(), lines = xLines.size() + weightLines.size();
  for (int64_t term = 0; term < ahead; term += mmaTerms)
    state.append(load(b.narrow(step.begin) + term, lastChunk));

  auto advance = [&](Index first, const Values &earlier) {
    Values sums(ArrayRef(earlier).take_front(vectors)), next;
    ArrayRef<Value> loaded = ArrayRef(earlier).drop_front(vectors);
    for (int64_t block = 0; block < ahead; block += blockTerms) {
      auto multiplyBlock = [&] {
        Values own = sums;
        for (int64_t term = block; term < block + blockTerms; term += mmaTerms)
          own = multiply(b.narrow(first) + term,
                         loaded.slice(term / mmaTerms * lines, lines), own);
        return own;
      };
      sums = block == 0 ? multiplyBlock()
                        : b.choose(first + block < step.end, multiplyBlock,
                                   [&] { return sums; });
      for (int64_t term = block; term < block + blockTerms; term += mmaTerms)
        next.append(load(b.narrow(first) + (ahead + term), lastChunk));
    }
    sums.append(next);
    return sums;
  };
  state = b.fold(step.begin, step.end, ahead, state, advance);
  state.truncate(vectors);
  return state;
}

void Strip::addLeaves(Index output) {
  Stack stack{b, leaves[b.materialize(mostLeaves)] + output, rows * columns};
  auto loadLeaf = [&](Index leaf) {
    return (leaves[b.materialize(leaf)] + output).load(1);
  };
  auto store = [&](Index part, Value sum) {
    problem.store(part, firstRow + output / columns,
                  firstColumn + output % columns, {b, sum});
  };
  auto followPlan = [&] {
    b.loop(problem.plan.steps(), [&](Index leaf) {
      auto load = [&](const Step &, const Values &) {
        return Values{loadLeaf(leaf)};
      };
      auto combine = [&](Value left, Value right) {
        return problem.combine(left, right);
      };
      auto storePart = [&](const Step &step) {
        store(step.output, stack.load(step.level).front());
      };
      Sum sum{load, combine};
      if (problem.hasOutputs())
        sum.output = storePart;
      runStep(problem.plan[leaf], stack, sum);
    });
    return stack.load(0);
  };
  if (problem.hasOutputs()) {
    followPlan();
    return;
  }
  auto addFullTree = [&] {
    return Values{problem.combinePairwise(
        llvm::map_to_vector(llvm::seq(mostLeaves), loadLeaf))};
  };
  store(0, b.choose(problem.plan.steps() == mostLeaves, addFullTree, followPlan)
               .front());
}

void Strip::emit() {
  Index leaf = b.thread() / warpSize;
  b.when(leaf < problem.plan.steps(), [&] {
    Values sums = sumLeaf(problem.plan[leaf]);
    forEachSum([&](int64_t vector, int64_t place, Index row, Index column) {
      (leaves[leaf] + row * columns + column)
          .store(b.slice({b, sums[vector]}, place).get());
    });
  });
  b.barrier();
  b.loop(b.thread(), rows * columns, b.threads(),
         [&](Index output) { addLeaves(output); });
}

void launchTensorStreamed(const Problem &problem, const Chunks &x,
                          const Chunks &weights,
                          TensorMatmulScheduleAttr schedule) {
  int64_t rows = schedule.getStreamRows(),
          columns = schedule.getStreamColumns();
  constexpr int64_t threads = mostLeaves * warpSize;
  problem.b.launch(
      {"matmul_tensor_streamed",
       ceilDiv(problem.rows, rows) * ceilDiv(problem.columns, columns), threads,
       threads, schedule.getStreamBlocks(),
       (mostLeaves + MC2_TENSOR_CORE_DEPTH) * rows * columns * sizeof(float),
       /*needsHopper=*/true},
      [&] { Strip(problem, x, weights, schedule).emit(); });
}

} // namespace mc2::cuda
