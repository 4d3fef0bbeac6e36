// With few rows, memory sets the pace, and only many threads keep it busy. The
// leaves of the tree do not depend on each other, so each gets threads of its
// own, which read their weights straight into registers, a batch of chunks
// ahead. Each of a leaf's threads widens one row of x for the others.
//
// A block has a strip of columns. In each round it takes as many leaves as it
// has threads for, and then adds them up along the plan in shared memory.
#include "compiler/backends/cuda/matmul/Problem.h"

#include "abi/kernel_abi.h"

#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;

namespace mc2::cuda {

namespace {

/// How the host has divided a block.
struct Division {
  /// So many threads share a leaf, and a round has so many leaves.
  Index lanes, leaves;
  Value addsSubtrees;
};

/// A thread has so many rows and columns, and loads so many chunks at a time.
struct Share {
  int64_t rows, columns, batch;
};

/// One thread's work.
class Strip {
public:
  Strip(const Problem &problem, const Stream &stream, const Division &division,
        Share share);
  void emit();

  /// Returns the elements of shared memory that hold a batch of a leaf's x.
  /// Padding sends the leaves of a warp to different banks.
  static int64_t xPitchFor(const Stream &stream, Share share) {
    return share.batch * stream.x.terms * share.rows + run;
  }

private:
  /// So many terms of x are read from shared memory at once.
  static constexpr int64_t run = 4;

  Index columnOf(int64_t number) {
    return min(firstColumn + number * division.lanes + lane,
               problem.columns - 1);
  }
  Lanes loadWeights(Pointer line, Index chunk);
  /// Returns, for each chunk, this thread's row of x, its columns of the
  /// weights, and their scales and offsets if there are any.
  Values loadBatch(const Lanes &firstChunk, const Lanes &lastChunk);
  Pointer xOf(int64_t chunk, int64_t term, Index row);
  Lanes padChunk(int64_t chunk, const Lanes &words, Type element,
                 const Lanes &inside, bool isX);
  Values padBatch(Values loaded, const Lanes &inside);
  void shareX(int64_t chunk, const Lanes &words);
  Values multiply(int64_t chunk, ValueRange loaded, const Lanes &inside,
                  Values sums);
  Values startLeaf(const Step &step);
  Values sumLeaf(const Step &step);
  void addLeaves(Index firstStep, Index output);
  void store(Index part, Index output, const Stack &stack, Index level);
  Stack stackOf(Index output);

  const Problem &problem;
  CudaEmitter &b;
  const Stream &stream;
  const Division &division;
  int64_t rows, columns, terms, batch;
  Index width, outputs, lane, leaf, firstRow = 0, firstColumn = 0;
  /// Shared memory has each leaf's x, then its sums, and then the stacks.
  Rows xOfLeaves, sums;
  Pointer xLine;
  SmallVector<Pointer> weightLines;
};

} // namespace

Strip::Strip(const Problem &problem, const Stream &stream,
             const Division &division, Share share)
    : problem(problem), b(problem.b), stream(stream), division(division),
      rows(share.rows), columns(share.columns), terms(stream.x.terms),
      batch(share.batch),

      width(division.lanes * columns), outputs(width * rows),
      lane(b.thread() % division.lanes), leaf(b.thread() / division.lanes),
      xOfLeaves{b.sharedMemory(problem.sumType), xPitchFor(stream, share)},
      sums{xOfLeaves[division.leaves], outputs}, xLine(stream.x.first) {
  // Blocks that read the same weights run at the same time.
  Index rowGroups = ceilDiv(problem.rows, rows);
  firstRow = b.block() % rowGroups * rows;
  firstColumn = b.block() / rowGroups * width;
  // Rows and columns beyond the last repeat it, and their results are dropped.
  xLine = stream.x.line(
      problem.sourceRow(min(firstRow + lane % rows, problem.rows - 1)));
  for (int64_t number = 0; number < columns; ++number)
    weightLines.push_back(stream.weights.line(columnOf(number)));
}

static Lanes clamp(const Lanes &value, const Lanes &least, const Lanes &most) {
  return select(value < least, least, select(value < most, value, most));
}

Lanes Strip::loadWeights(Pointer line, Index chunk) {
  const Chunks &weights = stream.weights;
  if (stream.areWeightsAligned)
    return loadChunk(b, line + chunk * b.widen(b.narrow(weights.chunkStride)),
                     terms);
  auto loadTerm = [&](int64_t offset) {
    Index term = min(chunk * terms + offset, problem.terms - 1);
    return b.loadReadOnly(line + term * weights.termStride, 1);
  };
  Lanes all = b.concatenate(llvm::map_to_vector(llvm::seq(terms), loadTerm));
  return {b, bitcast(b, all.get(), b.getI32Type())};
}

Values Strip::loadBatch(const Lanes &firstChunk, const Lanes &lastChunk) {
  Values loaded;
  for (int64_t offset = 0; offset < batch; ++offset) {
    Lanes wanted = firstChunk + offset;
    Index chunk = b.widen(select(wanted < lastChunk, wanted, lastChunk));
    loaded.push_back(loadChunk(b, xLine + chunk * terms, terms).get());
    for (Pointer line : weightLines)
      loaded.push_back(loadWeights(line, chunk).get());
    if (const std::optional<Scales> &scales = stream.scales) {
      Index group = (scales->firstRow + chunk * terms) / scales->group;
      for (const Rows &table : {scales->scale, scales->offset}) {
        auto load = [&](int64_t number) {
          return b.loadReadOnly(table[group] + columnOf(number), 1);
        };
        loaded.push_back(
            b.concatenate(llvm::map_to_vector(llvm::seq(columns), load)).get());
      }
    }
  }
  return loaded;
}

/// `inside` has a bit for each term of a batch.
static Lanes isInside(const Lanes &inside, int64_t term) {
  return !((inside & (int64_t{1} << term)) == 0);
}

Pointer Strip::xOf(int64_t chunk, int64_t term, Index row) {
  return xOfLeaves[leaf] + b.materialize(row) * run +
         (chunk * terms + term) * rows;
}

Lanes Strip::padChunk(int64_t chunk, const Lanes &words, Type element,
                      const Lanes &inside, bool isX) {
  int64_t bits = element.getIntOrFloatBitWidth(), parts = 32 / bits;
  auto pad = [&](int64_t word) {
    Lanes mask = inside.like(0), signs = mask;
    for (int64_t part = 0; part < parts; ++part) {
      mask =
          mask | select(isInside(inside, chunk * terms + word * parts + part),
                        inside.like(llvm::maxUIntN(bits) << (part * bits)), 0);
      if (isX && element.isFloat())
        signs = signs | int64_t{1} << ((part + 1) * bits - 1);
    }
    return (b.slice(words, word) & mask) | (signs & (mask ^ -1));
  };
  return b.concatenate(llvm::map_to_vector(llvm::seq(words.size()), pad));
}

/// Codes of weights are padded later, since no code need stand for 0.
Values Strip::padBatch(Values loaded, const Lanes &inside) {
  auto pad = [&] {
    Values padded = loaded;
    for (int64_t chunk = 0; chunk < batch; ++chunk) {
      Value *own = &padded[chunk * padded.size() / batch];
      own[0] = padChunk(chunk, {b, own[0]}, stream.x.getElementType(), inside,
                        /*isX=*/true)
                   .get();
      for (int64_t line = 1; line <= columns && !stream.scales; ++line)
        own[line] =
            padChunk(chunk, {b, own[line]}, stream.weights.getElementType(),
                     inside, /*isX=*/false)
                .get();
    }
    return padded;
  };
  return b.choose((inside == llvm::maxUIntN(batch * terms)).first(),
                  [&] { return loaded; }, pad);
}

void Strip::shareX(int64_t chunk, const Lanes &words) {
  SmallVector<Lanes> own = widenChunk(b, words, stream.x.getElementType());
  for (int64_t term = 0; term < terms; term += run)
    b.storeAligned(xOf(chunk, term, lane),
                   b.concatenate(ArrayRef(own).slice(term, run)));
}

Values Strip::multiply(int64_t chunk, ValueRange loaded, const Lanes &inside,
                       Values sums) {
  Type element = stream.weights.getElementType();
  auto columnTerms =
      llvm::map_to_vector(loaded.slice(1, columns), [&](Value words) {
        return widenChunk(b, {b, words}, element);
      });

  SmallVector<Lanes> x;
  for (int64_t term = 0; term < terms; ++term) {
    Lanes weights = b.concatenate(llvm::map_to_vector(
        columnTerms, [&](ArrayRef<Lanes> column) { return column[term]; }));
    if (stream.scales) {
      Type type = stream.scales->scale.first.getElementType();
      Lanes exact = dequantize(weights, widen({b, loaded[1 + columns]}, type),
                               widen({b, loaded[2 + columns]}, type));
      weights = select(isInside(inside, chunk * terms + term).repeat(columns),
                       widen(roundTo(exact, type), type), 0);
    }
    if (term % run == 0)
      x = llvm::map_to_vector(llvm::seq(rows), [&](int64_t row) {
        return b.loadAligned(xOf(chunk, term, row), run);
      });
    for (auto [row, sum] : llvm::zip_equal(x, sums))
      sum =
          problem
              .step(b.slice(row, term % run).repeat(columns), weights, {b, sum})
              .get();
  }
  return sums;
}

Values Strip::startLeaf(const Step &step) {
  Values fresh(rows, b.splat(columns, problem.op.getInit()));
  if (!problem.hasSeed())
    return fresh;
  auto seeds = [&] {
    return llvm::map_to_vector(llvm::seq(rows), [&](int64_t row) {
      auto seed = [&](int64_t number) {
        return problem.seed(firstRow + row, columnOf(number), 1);
      };
      return b.concatenate(llvm::map_to_vector(llvm::seq(columns), seed)).get();
    });
  };
  return b.choose(step.start == MC2_START_SEED, seeds, [&] { return fresh; });
}

/// A leaf seldom starts on a chunk, and all leaves of a warp go on equally
/// long. Terms outside the leaf become -0 times +0, which changes no
/// accumulator, not even one of -0.
Values Strip::sumLeaf(const Step &step) {
  Lanes firstChunk = b.narrow(step.begin / terms);
  Lanes lastChunk = b.narrow((step.end - 1) / terms);
  Values state = startLeaf(step);
  llvm::append_range(state, loadBatch(firstChunk, lastChunk));
  auto multiplyBatch = [&](Index done, const Values &earlier) {
    Lanes first = firstChunk + b.narrow(done);
    Values next = loadBatch(first + batch, lastChunk);
    auto termsBefore = [&](Index bound) {
      Lanes count =
          clamp(b.narrow(bound) - first * terms, first.like(0), batch * terms);
      return ((1 << count.toUnsigned(64)) - 1).toUnsigned(32);
    };
    Lanes inside = termsBefore(step.end) ^ termsBefore(step.begin);
    Values loaded =
        padBatch(Values(ArrayRef(earlier).drop_front(rows)), inside);
    size_t each = loaded.size() / batch;
    b.when(lane < rows, [&] {
      for (int64_t chunk = 0; chunk < batch; ++chunk)
        shareX(chunk, {b, loaded[chunk * each]});
    });
    b.warpBarrier();
    Values sums(ArrayRef(earlier).take_front(rows));
    for (int64_t chunk = 0; chunk < batch; ++chunk)
      sums = multiply(chunk, ArrayRef(loaded).slice(chunk * each, each), inside,
                      sums);
    b.warpBarrier();
    llvm::append_range(sums, next);
    return sums;
  };
  state = b.fold(0, stream.mostChunks, batch, state, multiplyBatch);
  state.truncate(rows);
  return state;
}

Stack Strip::stackOf(Index output) {
  return {b, sums[division.leaves] + output, outputs};
}

void Strip::store(Index part, Index output, const Stack &stack, Index level) {
  problem.store(part, firstRow + output / width, firstColumn + output % width,
                {b, stack.load(level).front()});
}

void Strip::addLeaves(Index firstStep, Index output) {
  Stack stack = stackOf(output);
  Index stride = b.select(division.addsSubtrees, subtreeLeaves, 1);
  Index count = min(division.leaves, problem.plan.steps() - firstStep);
  b.loop(0, count, stride, [&](Index leaf) {
    auto loadLeaf = [&](int64_t offset) {
      return (sums[leaf + offset] + output).load(1);
    };
    auto addSubtree = [&] {
      return Values{problem.combinePairwise(
          llvm::map_to_vector(llvm::seq(subtreeLeaves), loadLeaf))};
    };
    auto load = [&](const Step &, const Values &) {
      return b.choose(division.addsSubtrees, addSubtree,
                      [&] { return Values{loadLeaf(0)}; });
    };
    auto combine = [&](Value left, Value right) {
      return problem.combine(left, right);
    };
    auto storePart = [&](const Step &step) {
      store(step.output, output, stack, step.level);
    };
    Sum sum{load, combine};
    if (problem.hasOutputs())
      sum.output = storePart;
    // A subtree goes on as its last leaf would, but for its own merges.
    Step step = problem.plan[firstStep + leaf + stride - 1];
    step.merges = step.merges - b.select(division.addsSubtrees,
                                         llvm::Log2_64(subtreeLeaves), 0);
    runStep(step, stack, sum);
  });
}

void Strip::emit() {
  Index steps = problem.plan.steps();
  b.loop(0, steps, division.leaves, [&](Index firstStep) {
    Index firstOfWarp = b.thread() / warpSize * warpSize / division.lanes;
    b.when(firstStep + firstOfWarp < steps, [&] {
      Values own = sumLeaf(problem.plan[min(firstStep + leaf, steps - 1)]);
      for (int64_t row = 0; row < rows; ++row)
        for (int64_t number = 0; number < columns; ++number)
          (sums[leaf] + lane + (row * columns + number) * division.lanes)
              .store(b.slice({b, own[row]}, number).get());
    });
    b.barrier();
    b.loop(b.thread(), outputs, b.threads(),
           [&](Index output) { addLeaves(firstStep, output); });
    b.barrier();
  });
  if (!problem.hasOutputs())
    b.loop(b.thread(), outputs, b.threads(),
           [&](Index output) { store(0, output, stackOf(output), 0); });
}

/// Returns the least power of two that is at least `count`, which is positive.
static Index ceilToPowerOfTwo(CudaEmitter &b, Index count) {
  Index zeros =
      b.index(math::CountLeadingZerosOp::create(b, (count - 1).get(b)));
  return (Lanes::of(b, 1, Index(1)) << Lanes::of(b, 1, 64 - zeros))
      .firstIndex();
}

void launchStreamed(const Problem &problem, const Stream &stream, int64_t rows,
                    MatmulScheduleAttr schedule) {
  CudaEmitter &b = problem.b;
  int64_t most = schedule.getStreamThreads();
  Index leaves = min(ceilToPowerOfTwo(b, problem.plan.steps()),
                     most / std::max(schedule.getStreamLanes(), rows));
  Index lanes = min(most / leaves, warpSize);
  Division division{lanes, leaves,
                    b.both(stream.hasFullSubtrees, subtreeLeaves <= leaves)};
  auto blocksFor = [&](int64_t columns) {
    return ceilDiv(problem.rows, rows) *
           ceilDiv(problem.columns, lanes * columns);
  };
  auto launch = [&](int64_t columns, int64_t chunks) {
    // A mask of 32 bits covers the terms of a batch.
    Share share{rows, columns, std::min(chunks, 32 / stream.x.terms)};
    Index sharedElements =
        leaves * Strip::xPitchFor(stream, share) +
        (leaves + problem.plan.levels()) * lanes * (columns * rows);
    b.launch({stream.areWeightsAligned ? "matmul_streamed" : "matmul_strided",
              blocksFor(columns), lanes * leaves, most,
              schedule.getStreamBlocks(), sharedElements * sizeof(float)},
             [&] { Strip(problem, stream, division, share).emit(); });
  };
  int64_t columns = schedule.getStreamColumns();
  int64_t chunks = stream.areWeightsAligned ? schedule.getStreamChunks() : 1;
  int64_t percent = schedule.getNarrowBelowPercent();
  if (!stream.areWeightsAligned || columns == 1 || percent == 0)
    return launch(columns, chunks);
  b.when(
      blocksFor(columns) * 100 < b.multiprocessors() * percent,
      [&] { launch(1, 2 * chunks); }, [&] { launch(columns, chunks); });
}

} // namespace mc2::cuda
