// The order for tensor cores, with many rows. A block takes tiles of 128 x 128
// through the whole plan, and its warpgroups have roles:
//
//   one thread --copy engine--> a ring of stages, each --wgmma--> two groups,
//                               with 64 terms of both             each with 64
//                               operands                          rows
//
// The sums of a leaf and the first two levels of the stack fill a thread's
// registers, and that is what limits the tile. The third level is in shared
// memory. Results pass through the same room, so that threads store whole rows.
#include "compiler/backends/cuda/Hopper.h"
#include "compiler/backends/cuda/matmul/Problem.h"

#include "abi/kernel_abi.h"

using namespace mlir;

namespace mc2::cuda {

static constexpr int64_t tileLines = 128, blockTerms = MC2_TENSOR_CORE_BLOCK;
static constexpr int64_t lineBytes = 2 * blockTerms;
static constexpr int64_t boxBytes = tileLines * lineBytes;
static constexpr int64_t consumers = 2, consumerRows = tileLines / consumers;
/// A thread has so many pairs of sums, and stores so many results at once.
static constexpr int64_t pairs = 32, run = 8;
/// Padding sends the rows of a warp to different banks.
static constexpr int64_t resultPitch = tileLines + 4;
static constexpr int64_t resultBytes = tileLines * resultPitch * sizeof(float);
static_assert(MC2_TENSOR_CORE_DEPTH == 3, "the stack has three levels");

namespace {

/// An operand, as the copy engine and `wgmma` see it. A box of plain lines has
/// one line after the other, swizzled. One of packed weights has the first
/// chunk of each line, then the second, and so on.
class Boxes {
public:
  /// This is for the host.
  Boxes(const Problem &problem, const Chunks &matrix, Index lines);

  void acquire() const { acquireTensorMap(b, map); }
  void copy(Index block, Index line, Pointer to, const Mbarrier &done) const;
  /// Returns the descriptor of one of the steps of the lines at `first`.
  Lanes describe(Pointer first, int64_t step) const;

private:
  Index pick(Index ifPacked, Index ifPlain) const {
    return b.select(isPacked, ifPacked, ifPlain);
  }

  CudaEmitter &b;
  Value isPacked, map;
};

/// Where the parts of shared memory are. A position in the ring is an i32 that
/// counts up to twice the stages, and so also gives the phase of their
/// barriers.
class Ring {
public:
  Ring(CudaEmitter &b, int64_t stages)
      : b(b), stages(stages), first(b.sharedMemory(b.getI8Type())) {}

  static int64_t bytesFor(int64_t stages) {
    return stages * 2 * (boxBytes + sizeof(uint64_t)) + resultBytes;
  }
  void initialize() const;

  Lanes start() const { return b.narrow(0); }
  Lanes after(const Lanes &position) const {
    return select(position == 2 * stages - 1, start(), position + 1);
  }
  Lanes before(const Lanes &position) const {
    return select(position == 0, position.like(2 * stages), position) - 1;
  }
  Lanes parity(const Lanes &position) const {
    return (stages <= position).toUnsigned(32);
  }

  Pointer x(const Lanes &position) const {
    return first + b.widen(stage(position) * (2 * boxBytes));
  }
  Pointer weights(const Lanes &position) const {
    return x(position) + boxBytes;
  }
  Rows results() const {
    return {(first + stages * 2 * boxBytes).as(b.getF32Type()), resultPitch};
  }
  Mbarrier filled(const Lanes &position) const {
    return mbarrier(stage(position));
  }
  Mbarrier drained(const Lanes &position) const {
    return mbarrier(stage(position) + stages);
  }

private:
  Lanes stage(const Lanes &position) const {
    return select(position < stages, position, position - stages);
  }
  Mbarrier mbarrier(const Lanes &number) const {
    return {b, first + (stages * 2 * boxBytes + resultBytes) +
                   b.widen(number * sizeof(uint64_t))};
  }

  CudaEmitter &b;
  int64_t stages;
  Pointer first;
};

/// The first row and column of a tile.
struct Corner {
  Index row, column;
};

/// One consuming thread's work on one tile.
class Consumer {
public:
  Consumer(const Problem &problem, const Ring &ring, const Boxes &x,
           const Boxes &weights, Index warp, Corner corner)
      : problem(problem), b(problem.b), ring(ring), x(x), weights(weights),
        warp(warp), lane(b.thread() % warpSize), corner(corner) {}

  /// Takes a position in the ring, and returns the one after the tile.
  Lanes emit(const Lanes &position);

private:
  static constexpr int64_t warpRows = 16;

  Pointer addressOf(int64_t pair) const {
    return ring.results()[warp * warpRows + lane / 4] + lane % 4 * 2 +
           (pair % 2 * 8 * resultPitch + pair / 2 * 8);
  }
  Values loadOwn() const;
  void storeOwn(const Values &sums) const;
  /// Runs `body` on the address, the row and the column of runs of results. The
  /// threads of a warp share out its rows.
  void forEachRun(function_ref<void(Pointer, Index, Index)> body) const;

  Values startLeaf(const Step &step) const;
  Values multiply(const Lanes &position, const Values &sums) const;
  Values sumLeaf(const Step &step, Lanes &position) const;
  Values emptyLevel() const;
  Values add(const Values &left, Values right) const;
  Values runStep(Index number, ArrayRef<Value> state) const;

  const Problem &problem;
  CudaEmitter &b;
  const Ring &ring;
  const Boxes &x, &weights;
  Index warp, lane;
  Corner corner;
};

} // namespace

Boxes::Boxes(const Problem &problem, const Chunks &matrix, Index lines)
    : b(problem.b), isPacked(matrix.terms < b.materialize(matrix.chunkStride)) {
  constexpr int64_t chunkWords = widestAccess / sizeof(uint32_t);
  constexpr int64_t panelWords = panelLines * chunkWords;
  Index chunks = max(ceilDiv(problem.terms, matrix.terms), 1);
  Index lineWords = b.materialize(matrix.lineStride) / 2;
  SmallVector<Index> fields{
      pick(panelWords, chunks * chunkWords),
      pick(ceilDiv(lines, panelLines), lines),
      pick(chunks, 1),
      pick(b.materialize(matrix.panelStride) / 2, lineWords),
      pick(panelWords, lineWords * lines),
      pick(panelWords, lineBytes / sizeof(uint32_t)),
      pick(tileLines / panelLines, tileLines),
      pick(blockTerms / matrix.terms, 1),
      pick(0, 1)};
  map = rt::TensorMapOp::create(
      b, b.getPointerType(), matrix.first.get(),
      llvm::map_to_vector(fields, [&](Index field) { return field.get(b); }));
}

void Boxes::copy(Index block, Index line, Pointer to,
                 const Mbarrier &done) const {
  copyBox(b, map,
          {b.narrow(block * pick(0, lineBytes / sizeof(uint32_t))),
           b.narrow(pick(line / panelLines, line)),
           b.narrow(block * pick(lineBytes / widestAccess, 0))},
          to, done);
}

/// A descriptor counts in chunks of 16 bytes. It holds an address, the stride
/// from a chunk to its line's next, and that from eight lines to the next
/// eight.
Lanes Boxes::describe(Pointer first, int64_t step) const {
  auto layout = [](int64_t chunkStride, int64_t groupStride) {
    return chunkStride << 16 | groupStride << 32;
  };
  constexpr int64_t swizzled = int64_t{1} << 62, addressBits = 0x3FFF;
  constexpr int64_t lineChunks = lineBytes / widestAccess, stepChunks = 2;
  Index rest = pick(layout(tileLines, 8) + step * stepChunks * tileLines,
                    layout(1, 8 * lineChunks) + step * stepChunks + swizzled);
  Lanes address = b.narrow(first.toIndex()) >> 4 & addressBits;
  return address.toUnsigned(64) + Lanes::of(b, 1, rest);
}

void Ring::initialize() const {
  b.when(b.thread() == 0, [&] {
    for (int64_t number = 0; number < stages; ++number) {
      filled(b.narrow(number)).initialize(1);
      drained(b.narrow(number))
          .initialize(consumers * warpgroupSize / warpSize);
    }
    publishMbarriers(b);
  });
  b.barrier();
}

Values Consumer::loadOwn() const {
  return llvm::map_to_vector(llvm::seq(pairs), [&](int64_t pair) {
    return b.loadAligned(addressOf(pair), 2).get();
  });
}

void Consumer::storeOwn(const Values &sums) const {
  for (int64_t pair = 0; pair < pairs; ++pair)
    b.storeAligned(addressOf(pair), {b, sums[pair]});
}

void Consumer::forEachRun(
    function_ref<void(Pointer, Index, Index)> body) const {
  constexpr int64_t runsInRow = tileLines / run;
  b.warpBarrier();
  b.loop(0, warpRows, warpSize / runsInRow, [&](Index done) {
    Index row = warp * warpRows + done + lane / runsInRow;
    Index column = lane % runsInRow * run;
    body(ring.results()[row] + column, corner.row + row,
         corner.column + column);
  });
  b.warpBarrier();
}

Values Consumer::startLeaf(const Step &step) const {
  Values fresh(pairs, b.constant(2, 0).get());
  if (!problem.hasSeed())
    return fresh;
  // Only a plan's first step has a seed, so the third level is free.
  auto seeds = [&] {
    forEachRun([&](Pointer sums, Index row, Index column) {
      b.storeAligned(sums, problem.seed(row, column, run));
    });
    return loadOwn();
  };
  return b.choose(step.start == MC2_START_SEED, seeds, [&] { return fresh; });
}

Values Consumer::multiply(const Lanes &position, const Values &sums) const {
  ring.filled(position).wait(ring.parity(position));
  Pointer rows = ring.x(position) +
                 warp * warpSize / warpgroupSize * (consumerRows * lineBytes);
  auto describe = [&](int64_t number) {
    return std::pair(x.describe(rows, number),
                     weights.describe(ring.weights(position), number));
  };
  return startWgmma(
      b, problem.op.getLhs().getType().getElementType(), sums,
      llvm::map_to_vector(llvm::seq(blockTerms / mmaTerms), describe));
}

/// A stage is released while the next one is multiplied. If the loop could be
/// skipped, the driver would wait after each `wgmma`. So a leaf without terms
/// takes one block, which holds zeros.
Values Consumer::sumLeaf(const Step &step, Lanes &position) const {
  auto releaseBefore = [&](const Lanes &later) {
    b.when(lane == 0, [&] { ring.drained(ring.before(later)).arrive(); });
  };
  Lanes terms = b.narrow(step.end - step.begin);
  Values state = startLeaf(step);
  state.append({position.get(), terms.like(0).get()});
  state = b.repeat(state, [&](Values sums) {
    Lanes done(b, sums.pop_back_val()), current(b, sums.pop_back_val());
    sums = multiply(current, sums);
    awaitEarlierWgmma(b);
    b.when((0 < done).first(), [&] { releaseBefore(current); });
    done = done + blockTerms;
    sums.append(
        {ring.after(current).get(), done.get(), (done < terms).first()});
    return sums;
  });
  position = {b, state[pairs]};
  state.truncate(pairs);
  Values sums = awaitWgmma(b, state);
  releaseBefore(position);
  return sums;
}

/// Adding to -0 changes no bit, so a push is an addition too. A constant would
/// leave its branch, and cost each step a select for each register.
Values Consumer::emptyLevel() const {
  Value zero = b.inlinePtx("mov.b32 $0, 0f80000000;", "=f", {}, b.getF32Type());
  return Values(pairs, Lanes::of(b, 2, zero).get());
}

Values Consumer::add(const Values &left, Values right) const {
  for (auto [earlier, later] : llvm::zip_equal(left, right))
    later = problem.combine(earlier, later);
  return right;
}

/// The state is the stack's two levels, and then the position in the ring. Each
/// branch updates registers in place, since there is no room for a copy.
Values Consumer::runStep(Index number, ArrayRef<Value> state) const {
  Step step = problem.plan[number];
  Values bottom(state.take_front(pairs)), middle(state.slice(pairs, pairs));
  Lanes position(b, state.back());
  Values sums = sumLeaf(step, position);
  auto update = [&](Value condition, const Values &values,
                    function_ref<Values()> change) {
    return b.choose(condition, change, [&] { return values; });
  };

  Index top = step.level + step.merges;
  sums = update(2 < top, sums, [&] { return add(loadOwn(), sums); });
  b.when(step.level == 2, [&] { storeOwn(sums); });
  Value mergesMiddle = b.both(step.level == 0, 1 < top);
  Values both = update(mergesMiddle,
                       llvm::to_vector(llvm::concat<Value>(sums, middle)), [&] {
                         Values merged = add(middle, sums);
                         merged.append(emptyLevel());
                         return merged;
                       });
  sums.assign(both.begin(), both.begin() + pairs);
  middle.assign(both.begin() + pairs, both.end());
  middle = update(step.level == 1, middle, [&] { return add(middle, sums); });
  bottom = update(step.level == 0, bottom, [&] { return add(bottom, sums); });

  // A result is at level 0, so the third level is free.
  Value isResult = problem.hasOutputs() ? 0 <= step.output
                                        : number + 1 == problem.plan.steps();
  Values next = update(isResult, bottom, [&] {
    storeOwn(bottom);
    forEachRun([&](Pointer results, Index row, Index column) {
      problem.store(step.output, row, column, b.loadAligned(results, run));
    });
    return emptyLevel();
  });
  next.append(middle);
  next.push_back(position.get());
  return next;
}

Lanes Consumer::emit(const Lanes &position) {
  Values state = emptyLevel();
  state.append(emptyLevel());
  state.push_back(position.get());
  state = b.fold(0, problem.plan.steps(), 1, state,
                 [&](Index number, const Values &earlier) {
                   return runStep(number, earlier);
                 });
  return {b, state.back()};
}

/// Fills the ring with a tile's terms, and returns the position after them.
static Lanes produce(const Problem &problem, const Ring &ring, const Boxes &x,
                     const Boxes &weights, Corner corner, const Lanes &start) {
  CudaEmitter &b = problem.b;
  auto fill = [&](Index block, const Values &earlier) {
    Lanes position(b, earlier.front());
    ring.drained(position).wait(ring.parity(position) ^ 1);
    Mbarrier filled = ring.filled(position);
    filled.arriveExpecting(2 * boxBytes);
    x.copy(block, corner.row, ring.x(position), filled);
    weights.copy(block, corner.column, ring.weights(position), filled);
    return Values{ring.after(position).get()};
  };
  Index begin = problem.plan[0].begin;
  Index end = max(problem.plan[problem.plan.steps() - 1].end, 1);
  return {b, b.fold(begin / blockTerms, ceilDiv(end, blockTerms), 1,
                    start.get(), fill)
                 .front()};
}

void launchTensorTiled(const Problem &problem, const Chunks &x,
                       const Chunks &weights,
                       TensorMatmulScheduleAttr schedule) {
  CudaEmitter &b = problem.b;
  Boxes xBoxes(problem, x, problem.rows);
  Boxes weightBoxes(problem, weights, problem.columns);
  Index down = ceilDiv(problem.rows, tileLines);
  Index across = ceilDiv(problem.columns, tileLines), tiles = down * across;
  b.require(tiles <= INT32_MAX, "the result has %d tiles, but a GPU takes %d",
            {tiles, INT32_MAX});
  Index band = min(down, schedule.getBandRows() / tileLines);

  auto cornerOf = [&](Index number) -> Corner {
    // Division in 64 bits would need registers that the stack has.
    auto small = [&](Index value) { return b.widen(b.narrow(value)); };
    Index first = small(number) / small(band * across) * band;
    Index place = small(number - first * across);
    Index height = small(min(band, down - first));
    return {(first + place % height) * tileLines, place / height * tileLines};
  };
  auto kernel = [&] {
    Ring ring(b, schedule.getStages());
    ring.initialize();
    auto forEachTile = [&](function_ref<Lanes(Corner, const Lanes &)> body) {
      b.fold(b.block(), tiles, b.blocks(), ring.start().get(),
             [&](Index number, const Values &position) {
               return Values{body(cornerOf(number), {b, position[0]}).get()};
             });
    };
    // The shuffle shows the driver that descriptors are the same in a warp.
    Index warp = b.widen(b.fromLane(b.narrow(b.thread() / warpSize), 0));
    auto consume = [&] {
      claimRegisters(b, 240);
      forEachTile([&](Corner corner, const Lanes &position) {
        return Consumer(problem, ring, xBoxes, weightBoxes, warp, corner)
            .emit(position);
      });
    };
    auto supply = [&] {
      releaseRegisters(b, 24);
      b.when(b.thread() == consumers * warpgroupSize, [&] {
        xBoxes.acquire();
        weightBoxes.acquire();
        forEachTile([&](Corner corner, const Lanes &position) {
          return produce(problem, ring, xBoxes, weightBoxes, corner, position);
        });
      });
    };
    b.when(warp < consumers * warpgroupSize / warpSize, consume, supply);
  };
  constexpr int64_t threads = (consumers + 1) * warpgroupSize;
  b.launch({"matmul_tensor_tiled", min(tiles, b.multiprocessors()), threads,
            threads, 1, Ring::bytesFor(schedule.getStages()),
            /*needsHopper=*/true},
           kernel);
}

} // namespace mc2::cuda
