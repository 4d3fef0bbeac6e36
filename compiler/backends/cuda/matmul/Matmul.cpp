// The host's part of a matmul, which picks a kernel for each call.
#include "abi/kernel_abi.h"
#include "compiler/backends/cuda/Kernels.h"
#include "compiler/backends/cuda/matmul/Operands.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;

namespace mc2::cuda {

/// Whether `step` is `fma(x, w, sum)`, which a term of -0 leaves unchanged.
static bool isPlainFma(Region &step) {
  auto fma = step.front().back().getOperand(0).getDefiningOp<math::FmaOp>();
  auto source = [](Value operand) {
    auto widening = operand.getDefiningOp<arith::ExtFOp>();
    return widening ? widening.getIn() : operand;
  };
  return fma && llvm::equal(llvm::map_range(fma->getOperands(), source),
                            step.getArguments());
}

namespace {

struct PlanShape {
  /// Whether no step continues the one before.
  Value hasOnlyLeaves;
  // See `Stream`.
  Value hasFullSubtrees;
  Index mostChunks;
};

} // namespace

/// A sum of integers has no plan, because any order gives the same. A tree
/// gives the streamed kernel its leaves.
static Value findPlan(CudaEmitter &b, kernel::MatmulOp op) {
  if (op.getPlan())
    return op.getPlan();
  return rt::PlanOp::create(b, b.getType<PlanType>(),
                            b.dim(op.getLhs(), 1).get(b),
                            b.getAttr<HalvingAttr>(MC2_MAX_STEP));
}

static PlanShape examinePlan(const Problem &problem, Value plan,
                             int64_t chunkTerms) {
  CudaEmitter &b = problem.b;
  PlanReader reader(b, plan);
  Values start{0 < problem.terms, reader.steps() % subtreeLeaves == 0,
               Index(0).get(b)};
  Values facts = b.fold(
      0, reader.steps(), 1, start, [&](Index number, const Values &earlier) {
        Step step = reader[number];
        Value isLeaf = b.select(step.start == MC2_START_STACK, 0, 1) == 1;
        // In a full tree, leaves merge like the carries of a counter.
        Index place = number % subtreeLeaves + 1;
        Index carries =
            b.index(math::CountTrailingZerosOp::create(b, place.get(b)));
        Value isLast = place == subtreeLeaves;
        Value goesOn = carries <= step.merges, isInner = step.output < 0;
        Value fits = arith::SelectOp::create(
            b, isLast, goesOn, b.both(isInner, carries == step.merges));
        Index touched = ceilDiv(step.end, chunkTerms) - step.begin / chunkTerms;
        return Values{b.both(earlier[0], isLeaf), b.both(earlier[1], fits),
                      max(b.index(earlier[2]), touched).get(b)};
      });
  return {facts[0], facts[1], b.index(facts[2])};
}

static Value prefersStreaming(const Problem &problem, const Operands &operands,
                              MatmulScheduleAttr schedule) {
  CudaEmitter &b = problem.b;
  int64_t tileRows = schedule.getTileRows();
  int64_t tileColumns = schedule.getTileColumns();
  Index tiles =
      ceilDiv(problem.rows, tileRows) * ceilDiv(problem.columns, tileColumns);
  Index room = roundUp(tiles, b.multiprocessors()) * (tileRows * tileColumns);
  Value isIdle = problem.rows * problem.columns * 100 <
                 room * schedule.getTiledFromPercent();
  const std::optional<Scales> &scales = operands.scales;
  if (!scales)
    return isIdle;
  int64_t chunkTerms = operands.weights.terms;
  Index firstEnd = scales->group - scales->firstRow % scales->group;
  Index misfit = b.select(problem.terms <= firstEnd, 0,
                          firstEnd % chunkTerms + scales->group % chunkTerms);
  return b.both(isIdle, misfit == 0);
}

static void runStreamed(const Problem &problem, const Operands &operands,
                        const Chunks &x, const PlanShape &shape,
                        MatmulScheduleAttr schedule) {
  CudaEmitter &b = problem.b;
  auto launch = [&](bool isAligned, int64_t rows) {
    launchStreamed(problem,
                   {x, operands.weights, isAligned, operands.scales,
                    shape.hasFullSubtrees, shape.mostChunks},
                   rows, schedule);
  };
  // Rows that only pad would take longer than the weights take to arrive.
  int64_t rows = schedule.getStreamRows(), fewest = std::min<int64_t>(rows, 2);
  auto launchAligned = [&] {
    b.when(
        problem.rows <= fewest, [&] { launch(true, fewest); },
        [&] { launch(true, rows); });
  };
  b.when(operands.areWeightsAligned, launchAligned,
         [&] { launch(false, rows); });
}

static void unlessEmpty(const Problem &problem, function_ref<void()> run) {
  constexpr int64_t mostTerms = 1 << 30;
  problem.b.require(problem.terms <= mostTerms,
                    "K is %d, but may be at most %d on a GPU",
                    {problem.terms, mostTerms});
  problem.b.when(0 < min(problem.plan.steps(), problem.rows * problem.columns),
                 run);
}

void emit(CudaEmitter &b, kernel::MatmulOp op, MatmulScheduleAttr schedule) {
  Value plan = findPlan(b, op);
  Problem problem(b, op, plan);
  Operands operands(problem);
  auto run = [&](const Chunks &x) {
    // With many rows, packing or dequantising the weights first costs little.
    auto runTiled = [&] {
      operands.withAlignedWeights([&](const Chunks &weights) {
        launchTiled(problem, x, weights, schedule);
      });
    };
    if (!problem.sumType.isInteger() && !isPlainFma(op.getStep()))
      return runTiled();
    PlanShape shape = examinePlan(problem, plan, x.terms);
    b.when(
        b.both(shape.hasOnlyLeaves,
               prefersStreaming(problem, operands, schedule)),
        [&] { runStreamed(problem, operands, x, shape, schedule); }, runTiled);
  };
  unlessEmpty(problem, [&] { operands.withAlignedX(run); });
}

void emit(CudaEmitter &b, kernel::MatmulOp op,
          TensorMatmulScheduleAttr schedule) {
  Problem problem(b, op, op.getPlan());
  Operands operands(problem);
  auto run = [&](const Chunks &weights) {
    auto runTiled = [&](const Chunks &x) {
      launchTensorTiled(problem, x, weights, schedule);
    };
    auto runStreamed = [&](const Chunks &x) {
      launchTensorStreamed(problem, x, weights, schedule);
    };
    b.when(
        problem.rows < schedule.getTiledFromRows(),
        [&] { operands.withAlignedX(runStreamed); },
        [&] { operands.withGatheredX(runTiled); });
  };
  unlessEmpty(problem, [&] { operands.withAlignedWeights(run); });
}

} // namespace mc2::cuda
