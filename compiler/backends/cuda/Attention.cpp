// A block takes a few queries that share their keys, in three phases: a thread
// for each key makes the products, a warp for each query makes the weights, and
// a thread for each column of the values adds those up. The contract has one
// chain over the keys, so the last phase cannot be split along them.
#include "compiler/backends/common/Cache.h"
#include "compiler/backends/common/Query.h"
#include "compiler/backends/cuda/Kernels.h"
#include "compiler/backends/cuda/Plans.h"

using namespace mlir;

namespace mc2::cuda {

/// So many terms of each key pass through shared memory at a time.
static constexpr int64_t slabTerms = warpSize;
/// An odd pitch sends the same term of neighbouring keys to different banks.
static constexpr int64_t keyPitch = slabTerms + 1;
/// A thread loads so many elements before it uses the first.
static constexpr int64_t batch = 8;
/// The tree over a head of this size has 14 levels.
static constexpr int64_t mostHeadSize = 1 << 20, mostLevels = 14;
/// A key that is not seen has the weight -0, which no exponential is.
static constexpr int64_t hiddenBits = 0x80000000;

namespace {

class Block {
public:
  /// `place` has the sequence, the head of the keys, and which of their queries
  /// come first. `scores` has a row for each key, and a column for each query.
  Block(CudaEmitter &b, kernel::AttentionOp op, AttentionScheduleAttr schedule,
        const DevicePlan &plan, ArrayRef<Index> place, Pointer scores);
  void emit();

private:
  SmallVector<Index> placeOf(Index query);
  Values multiplySlab(Index firstKey, Index begin, Index end, Values sums);
  void multiplyKeys(Index firstKey);
  void weighKeys(Index number);
  void addValues(Index firstColumn);

  CudaEmitter &b;
  kernel::AttentionOp op;
  const DevicePlan &plan;
  int64_t queries, threads;
  Strided q, k, v, out;
  Index sequence, group, firstQuery, sharing, keys = 0;
  CacheRows keyRows, valueRows;
  Rows scores;
};

} // namespace

Block::Block(CudaEmitter &b, kernel::AttentionOp op,
             AttentionScheduleAttr schedule, const DevicePlan &plan,
             ArrayRef<Index> place, Pointer scores)
    : b(b), op(op), plan(plan), queries(schedule.getQueries()),
      threads(schedule.getThreads()), q(b.inspect(op.getQ())),
      k(b.inspect(op.getK())), v(b.inspect(op.getV())),
      out(b.inspect(op.getOut())), sequence(place[0]), group(place[1]),
      firstQuery(place[2] * queries), sharing(q.sizes[1] / k.sizes[1]),
      keyRows(b, op, k, sequence, group), valueRows(b, op, v, sequence, group),
      scores{scores, queries} {
  keys = b.foldIndex(queries, 0, [&](Index query, Index most) {
    return max(most, Query(b, op, placeOf(query)).countKeys());
  });
}

/// The heads at one position are neighbours, since they see about as many keys.
/// A query beyond the last repeats that.
SmallVector<Index> Block::placeOf(Index query) {
  Index number = min(firstQuery + query, sharing * q.sizes[2] - 1);
  return {sequence, group * sharing + number % sharing, number / sharing};
}

Values Block::multiplySlab(Index firstKey, Index begin, Index end,
                           Values sums) {
  Rows querySlab{b.sharedMemory(b.getF32Type()), queries};
  Rows keySlab{querySlab[b.index(Index(slabTerms).get(b))], keyPitch};
  Index lane = b.thread() % warpSize, warp = b.thread() / warpSize;
  Index term = min(begin + lane, end - 1);
  int64_t warps = threads / warpSize;
  b.loop(warp, queries, warps, [&](Index query) {
    (querySlab[lane] + query)
        .store(loadWidened(b, q.at(placeOf(query)) + term, 1).get());
  });
  b.loop(warp, threads, warps * batch, [&](Index first) {
    auto loaded = llvm::map_to_vector(llvm::seq(batch), [&](int64_t turn) {
      Index key = min(firstKey + first + turn * warps, keys - 1);
      return loadWidened(b, keyRows[key] + term, 1);
    });
    for (int64_t turn = 0; turn < batch; ++turn)
      (keySlab[first + turn * warps] + lane).store(loaded[turn].get());
  });
  b.barrier();
  sums = b.fold(0, min(end - begin, slabTerms), 1, sums,
                [&](Index offset, const Values &earlier) {
                  Lanes own(b, (keySlab[b.thread()] + offset).load(1));
                  return Values{fma(b.loadAligned(querySlab[offset], queries),
                                    own.repeat(queries), Lanes(b, earlier[0]))
                                    .get()};
                });
  b.barrier();
  return sums;
}

void Block::multiplyKeys(Index firstKey) {
  auto chain = [&](const Step &step, const Values &start) {
    return b.fold(step.begin, step.end, slabTerms, start,
                  [&](Index begin, const Values &sums) {
                    return multiplySlab(firstKey, begin, step.end, sums);
                  });
  };
  auto add = [&](Value left, Value right) {
    return (Lanes(b, left) + Lanes(b, right)).get();
  };
  Stack stack{b, b.localMemory(b.getF32Type(), mostLevels * queries), queries,
              1, queries};
  runPlan(plan, stack, {chain, add, b.getF32FloatAttr(0)});
  Index key = firstKey + b.thread();
  b.when(key < keys,
         [&] { b.storeAligned(scores[key], {b, stack.load(0).front()}); });
}

void Block::weighKeys(Index number) {
  Query query(b, op, placeOf(number));
  Index seen = query.countKeys(), lane = b.thread() % warpSize;
  auto ifSeen = [&](Index key, const Lanes &otherwise,
                    function_ref<Lanes(const Lanes &)> useScore) {
    auto skip = [&] { return Values{otherwise.get()}; };
    auto use = [&] {
      Lanes product(b, (scores[key] + number).load(1));
      return Values{useScore(query.score(key, product)).get()};
    };
    return b.choose(
        key < seen, [&] { return b.choose(query.sees(key), use, skip); }, skip);
  };
  // The maximum may miss a NaN, which reaches the result through its own
  // weight. Its order matters only for a zero's sign, which no weight shows.
  auto larger = [](const Lanes &left, const Lanes &right) {
    return select(left < right, right, left);
  };
  Lanes lowest = b.constant(1, -std::numeric_limits<double>::infinity());
  Values own = b.fold(lane, seen, warpSize, lowest.get(),
                      [&](Index key, const Values &earlier) {
                        Lanes most(b, earlier[0]);
                        return ifSeen(key, most, [&](const Lanes &score) {
                          return larger(most, score);
                        });
                      });
  Lanes largest = b.reduceWarp({b, own[0]}, larger);
  b.loop(lane, roundUp(keys, batch), warpSize, [&](Index key) {
    Values weight = ifSeen(key, b.constant(1, -0.0), [&](const Lanes &score) {
      return applyRoutine(Routine::Exp, score - largest);
    });
    (scores[key] + number).store(weight[0]);
  });
}

void Block::addValues(Index firstColumn) {
  Index column = firstColumn + b.thread();
  Index loadedColumn = min(column, v.sizes[3] - 1);
  // Each thread adds up the weights of one query. Adding -0 changes nothing.
  Index ownQuery = b.thread() % queries;
  Values start{b.constant(queries, 0).get(), b.constant(1, 0).get()};
  Values sums = b.fold(0, keys, batch, start, [&](Index first, Values own) {
    auto loaded = llvm::map_to_vector(llvm::seq(batch), [&](int64_t turn) {
      return loadWidened(
          b, valueRows[min(first + turn, keys - 1)] + loadedColumn, 1);
    });
    Lanes sum(b, own[0]), total(b, own[1]);
    for (int64_t turn = 0; turn < batch; ++turn) {
      Pointer row = scores[first] + turn * queries;
      Lanes weights = b.loadAligned(row, queries);
      sum = select(weights.bits() == hiddenBits, sum,
                   fma(weights, loaded[turn].repeat(queries), sum));
      total = total + Lanes(b, (row + ownQuery).load(1));
    }
    return Values{sum.get(), total.get()};
  });

  for (int64_t query = 0; query < queries; ++query) {
    // The largest score has the weight 1, so a total of 0 means that no key is
    // seen.
    Lanes total = b.fromLane({b, sums[1]}, query);
    Value hasQuery = firstQuery + query < sharing * q.sizes[2];
    b.when(b.both(hasQuery, column < v.sizes[3]), [&] {
      Lanes mean = select(total == 0, 0, b.slice({b, sums[0]}, query) / total);
      Pointer element = out.at(placeOf(query)) + column;
      element.store(roundTo(mean, element.getElementType()).get());
    });
  }
}

void Block::emit() {
  b.loop(0, keys, threads, [&](Index first) { multiplyKeys(first); });
  b.barrier();
  Index warp = b.thread() / warpSize;
  b.loop(warp, queries, threads / warpSize,
         [&](Index query) { weighKeys(query); });
  b.barrier();
  b.loop(0, v.sizes[3], threads, [&](Index first) {
    b.when(first + warp * warpSize < v.sizes[3], [&] { addValues(first); });
  });
  b.barrier();
}

void emit(CudaEmitter &b, kernel::AttentionOp op,
          AttentionScheduleAttr schedule) {
  int64_t queries = schedule.getQueries(), threads = schedule.getThreads();
  Strided q = b.inspect(op.getQ()), k = b.inspect(op.getK());
  b.require(q.sizes[3] <= mostHeadSize,
            "a head has %d elements, but may have at most %d on a GPU",
            {q.sizes[3], mostHeadSize});
  DevicePlan plan(b, op.getPlan());
  Index sharing = q.sizes[1] / max(k.sizes[1], 1);
  SmallVector<Index> sizes{q.sizes[0], k.sizes[1],
                           ceilDiv(sharing * q.sizes[2], queries)};
  Index tasks = sizes[0] * sizes[1] * sizes[2];
  Index blocks = min(tasks, b.fullGrid(threads));
  Index scoreCount = roundUp(getCapacity(b, op), batch) * queries;
  int64_t sharedBytes =
      (slabTerms * queries + threads * keyPitch) * sizeof(float);
  b.withScratch(blocks * scoreCount * sizeof(float), [&](Pointer scratch) {
    Pointer scores = scratch.as(b.getF32Type());
    b.launch({"attention", blocks, threads, threads, 4, sharedBytes}, [&] {
      b.forEachOfBlock(tasks, [&](Index task) {
        Block(b, op, schedule, plan, delinearize(task, sizes),
              scores + b.block() * scoreCount)
            .emit();
      });
    });
  });
}

} // namespace mc2::cuda
