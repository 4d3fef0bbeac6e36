// Several ops on rows: a block takes a row through them, and its threads share
// out each op's elements. A single op: all threads share out all its elements.
//
// An element takes one thread, but a reduction in the order of rows takes a
// warp, in which each thread has two of the 64 lanes.
#include "compiler/backends/common/ElementCode.h"
#include "compiler/backends/common/RowBuffers.h"
#include "compiler/backends/common/RowWalks.h"
#include "compiler/backends/cuda/Kernels.h"
#include "compiler/backends/cuda/Plans.h"

#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;

namespace mc2::cuda {

static_assert(RowAttr::lanes == 2 * warpSize);

/// Takes a thread's two lanes through the terms [begin, end) of one block.
static Values sumBlock(CudaEmitter &b, ElementCode &code, ReduceOp reduction,
                       Index begin, Index end) {
  // A lane's additions wait for each other, but its loads need not.
  constexpr int64_t shortStep = 8;
  int64_t unroll =
      llvm::hasNItemsOrLess(reduction.getStep().front(), shortStep) ? 16 : 2;
  Index lane = b.thread() % warpSize;
  Index rest = end - (end - begin) % (unroll * warpSize);
  Values sums(2, b.splat(1, reduction.getInit()));
  sums = b.fold(
      begin, rest, unroll * warpSize, sums, [&](Index first, Values own) {
        for (int64_t turn = 0; turn < unroll; ++turn)
          own[turn % 2] =
              code.step(first + lane + turn * warpSize, own[turn % 2]);
        return own;
      });
  return b.fold(
      rest + lane, end, RowAttr::lanes, sums, [&](Index term, Values own) {
        own[0] = code.step(term, own[0]);
        own[1] = b.choose(
            term + warpSize < end,
            [&] { return Values{code.step(term + warpSize, own[1])}; },
            [&] { return Values{own[1]}; })[0];
        return own;
      });
}

/// See `#mc2.row`. All threads of the warp get the sum.
static Value sumInRowOrder(CudaEmitter &b, ElementCode &code,
                           ReduceOp reduction) {
  // A row would need 2^49 elements to fill this.
  Stack stack = localStack(b, reduction.getInit().getType());
  stack.vectors = 2;
  auto combine = [&](Value left, Value right) {
    return code.combine(left, right);
  };
  Index terms = code.countTerms();
  Index blocks = max(ceilDiv(terms, RowAttr::block), 1);
  b.foldIndex(blocks, 0, [&](Index block, Index top) {
    // Blocks merge like the carries of a counter, and after the last all do.
    Index carries =
        b.index(math::CountTrailingZerosOp::create(b, (block + 1).get(b)));
    Index merges = b.select(block + 1 == blocks, top, carries);
    Step step{.begin = block * RowAttr::block,
              .end = min((block + 1) * RowAttr::block, terms),
              .start = 0,
              .merges = merges,
              .level = top - merges,
              .output = 0};
    auto chain = [&](const Step &, const Values &) {
      return sumBlock(b, code, reduction, step.begin, step.end);
    };
    runStep(step, stack, {chain, combine});
    return step.level + 1;
  });
  Values sums = stack.load(0);
  return b
      .reduceWarp({b, combine(sums[0], sums[1])},
                  [&](const Lanes &left, const Lanes &right) {
                    return Lanes(b, combine(left.get(), right.get()));
                  })
      .get();
}

static Value sumAlongPlan(CudaEmitter &b, ElementCode &code, ReduceOp reduction,
                          const DevicePlan &plan) {
  auto chain = [&](const Step &step, const Values &start) {
    return b.fold(step.begin, step.end, 1, start,
                  [&](Index term, const Values &sum) {
                    return Values{code.step(term, sum.front())};
                  });
  };
  auto combine = [&](Value left, Value right) {
    return code.combine(left, right);
  };
  Stack stack = localStack(b, reduction.getInit().getType());
  runPlan(plan, stack, {chain, combine, reduction.getInit()});
  return stack.load(0).front();
}

namespace {

using Locate = function_ref<Strided(Value)>;

class RowsKernel {
public:
  RowsKernel(CudaEmitter &b, kernel::RowsOp op);
  void launchOnElements();
  void launchOnRows(RowsScheduleAttr schedule);

private:
  /// Returns the sizes over which the work of `inner` can be shared out.
  SmallVector<Index> sizesOf(Operation &inner);
  int64_t threadsPerElement(Operation &inner) {
    return isa<ReduceOp>(inner) && !plan ? warpSize : 1;
  }
  Index product(ArrayRef<Index> sizes);
  /// Returns how many elements a thread loads before it computes the first.
  int64_t batchFor(Operation &inner);
  /// This thread is one of `threads` that share out the elements of `inner`, or
  /// for a walk its rows, whose place begins with `outer`.
  void emitShare(Operation &inner, ArrayRef<Index> outer, Index thread,
                 Index threads, Pointer scratch);
  void emitAt(Operation &inner, ArrayRef<Index> place, Locate locate);

  CudaEmitter &b;
  kernel::RowsOp op;
  RowBuffers buffers;
  std::optional<DevicePlan> plan;
};

} // namespace

RowsKernel::RowsKernel(CudaEmitter &b, kernel::RowsOp op)
    : b(b), op(op), buffers(b, op, 0) {
  if (op.getPlan())
    plan.emplace(b, op.getPlan());
}

SmallVector<Index> RowsKernel::sizesOf(Operation &inner) {
  Access result = getAccesses(&inner).back();
  return llvm::map_to_vector(
      llvm::seq(inner.hasTrait<WalksRows>() ? op.getDepth() : result.rank()),
      [&](unsigned axis) { return buffers.sizeOf(result.value, axis); });
}

Index RowsKernel::product(ArrayRef<Index> sizes) {
  Index count = b.materialize(1);
  for (Index size : sizes)
    count = count * size;
  return count;
}

int64_t RowsKernel::batchFor(Operation &inner) {
  // Longer code hides the latency of memory by itself.
  constexpr int64_t batch = 4, shortBody = 24;
  auto map = dyn_cast<MapOp>(inner);
  return map &&
                 map.getResultLoops() ==
                     map.getAccesses().back().map.getNumDims() &&
                 llvm::hasNItemsOrLess(map.getRegion().front(), shortBody)
             ? batch
             : 1;
}

void RowsKernel::emitAt(Operation &inner, ArrayRef<Index> place,
                        Locate locate) {
  if (inner.hasTrait<WalksRows>())
    return emitRowWalk(b, &inner, place, locate);
  ElementCode code(b, &inner, locate);
  code.moveTo(place);
  auto reduction = dyn_cast<ReduceOp>(inner);
  if (!reduction)
    return code.emitMap();
  if (plan)
    return code.finish(sumAlongPlan(b, code, reduction, *plan));
  Value total = sumInRowOrder(b, code, reduction);
  b.when(b.thread() % warpSize == 0, [&] { code.finish(total); });
}

void RowsKernel::emitShare(Operation &inner, ArrayRef<Index> outer,
                           Index thread, Index threads, Pointer scratch) {
  auto locate = [&](Value buffer) { return buffers.locate(buffer, scratch); };
  SmallVector<Index> sizes(ArrayRef(sizesOf(inner)).drop_front(outer.size()));
  auto placeOf = [&](Index element) {
    SmallVector<Index> place(outer);
    llvm::append_range(place, delinearize(element, sizes));
    return place;
  };
  int64_t team = threadsPerElement(inner), batch = batchFor(inner);
  Index count = product(sizes);
  if (batch == 1)
    return b.loop(thread / team, count, threads / team, [&](Index element) {
      emitAt(inner, placeOf(element), locate);
    });

  b.loop(thread, count, threads * batch, [&](Index first) {
    std::vector<std::pair<ElementCode, Values>> loaded;
    for (int64_t turn = 0; turn < batch; ++turn) {
      Index element = first + turn * threads;
      ElementCode code(b, &inner, locate);
      code.moveTo(placeOf(b.select(element < count, element, first)));
      loaded.emplace_back(code, code.loadInputs());
    }
    for (int64_t turn = 0; turn < batch; ++turn)
      b.when(first + turn * threads < count,
             [&] { loaded[turn].first.emitMap(loaded[turn].second); });
  });
}

void RowsKernel::launchOnElements() {
  Operation &inner = op.getBody()->front();
  Index work = product(sizesOf(inner)) * threadsPerElement(inner);
  b.launchThreads("elements", ceilDiv(work, batchFor(inner)),
                  [&](Index thread, Index threads) {
                    emitShare(inner, {}, thread, threads,
                              b.null(b.getI8Type()));
                  });
}

void RowsKernel::launchOnRows(RowsScheduleAttr schedule) {
  size_t depth = op.getDepth();
  SmallVector<Index> rowSizes = sizesOf(op.getBody()->front());
  rowSizes.truncate(depth);
  Index wanted = b.materialize(warpSize);
  for (Operation &inner : *op.getBody()) {
    Index elements = product(ArrayRef(sizesOf(inner)).drop_front(depth));
    wanted = max(wanted, threadsPerElement(inner) == 1
                             ? elements / schedule.getThreadElements()
                             : elements * warpSize);
  }
  Index threads = min(roundUp(wanted, warpSize), schedule.getThreads());
  Index rows = product(rowSizes), blocks = min(rows, b.fullGrid(threads));

  auto emitRow = [&](Index row, Pointer scratch) {
    SmallVector<Index> outer = delinearize(row, rowSizes);
    for (Operation &inner : *op.getBody()) {
      emitShare(inner, outer, b.thread(), threads, scratch);
      b.barrier();
    }
  };
  b.withScratch(blocks * buffers.getScratchBytes(), [&](Pointer scratch) {
    b.launch({"rows", blocks, threads, schedule.getThreads()}, [&] {
      b.forEachOfBlock(rows, [&](Index row) {
        emitRow(row, scratch + b.block() * buffers.getScratchBytes());
      });
    });
  });
}

void emit(CudaEmitter &b, kernel::RowsOp op, RowsScheduleAttr schedule) {
  RowsKernel kernel(b, op);
  if (llvm::hasSingleElement(*op.getBody()) && op.getBody()->args_empty())
    kernel.launchOnElements();
  else
    kernel.launchOnRows(schedule);
}

} // namespace mc2::cuda
