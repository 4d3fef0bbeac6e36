#include "compiler/backends/common/Blocks.h"
#include "compiler/backends/common/Regions.h"
#include "compiler/backends/common/TensorCoreModel.h"
#include "compiler/backends/common/Weights.h"
#include "compiler/backends/reference/Kernels.h"

using namespace mlir;

namespace mc2::reference {

/// Neighbouring columns share cache lines, so one task takes this many.
static constexpr int64_t taskColumns = 64;

/// Runs `body` on the row and the column of each element, with a plan's stack.
static void forEachElement(KernelEmitter &b, Index rows, Index columns,
                           Index terms,
                           function_ref<void(Index, Index, Pointer)> body) {
  forEachTask(b, ceilDiv(columns, taskColumns) * rows,
              (terms + 1) * taskColumns, planStackBytes,
              [&](Index task, Pointer stack) {
                Index first = task / rows * taskColumns;
                b.loop(first, min(first + taskColumns, columns), 1,
                       [&](Index column) { body(task % rows, column, stack); });
              });
}

static Value loadWeight(const Weights &weights, Index row, Index column) {
  return weights.at(row, column).load(1);
}

/// Packed, each column is a panel of its own, so that its terms are
/// consecutive.
static Weights asPacked(const Weights &given, Pointer packed) {
  Weights weights = given;
  weights.first =
      (packed + MC2_PANEL_HEADER_BYTES).as(given.first.getElementType());
  weights.rowStride = 1;
  weights.columnStride =
      given.rows + MC2_PANEL_HEADER_BYTES / given.first.getElementBytes();
  return weights;
}

static void pack(KernelEmitter &b, const Strided &stack, bool transposed,
                 Pointer packed) {
  Index matrices = stack.sizes.size() == 3 ? stack.sizes.front() : 1;
  Weights to = asPacked(Weights::of(stack, 0, transposed), packed);
  b.parallel(matrices * to.columns, to.rows, [&](Index column, Index) {
    Weights from = Weights::of(stack, column / to.columns, transposed);
    b.loop(to.rows, [&](Index row) {
      (to.first + column * to.columnStride + row)
          .store(loadWeight(from, row, column % to.columns));
    });
  });
}

static Weights findWeights(KernelEmitter &b, kernel::MatmulOp op) {
  Index matrix = op.getMatrix() ? b.index(op.getMatrix()) : 0;
  Weights weights =
      Weights::of(b.inspect(op.getRhs()), matrix, op.getTransposed());
  Pointer bytes = findPacked(b, op, {.columns = 1, .rowGroup = 1},
                             [&](const Strided &stack, Pointer to) {
                               pack(b, stack, op.getTransposed(), to);
                             });
  Weights packed = asPacked(weights, bytes);
  weights.first = b.select(bytes.isNull(), weights.first, packed.first);
  weights.rowStride =
      b.select(bytes.isNull(), weights.rowStride, packed.rowStride);
  weights.columnStride =
      b.select(bytes.isNull(), weights.columnStride, packed.columnStride);
  return weights;
}

void emit(KernelEmitter &b, kernel::MatmulOp op) {
  Weights weights = findWeights(b, op);
  if (op.getTensorCores())
    return emitTensorCoreModel(b, op, /*lanes=*/1, [&](Index k, Index column) {
      return weights.at(k, column);
    });
  Strided lhs = b.inspect(op.getLhs()), out = b.inspect(op.getOut());
  Index rows = op.isPartial() ? out.sizes.front() : lhs.sizes.front();
  Index firstColumn = op.getFirstColumn() ? b.index(op.getFirstColumn()) : 0;

  forEachElement(
      b, rows, out.sizes.back(), weights.rows,
      [&](Index row, Index column, Pointer stack) {
        Index listed =
            op.getRows() ? b.inspect(op.getRows()).at(row).loadIndex() : row;
        Pointer terms = lhs.at(op.isPartial() ? listed : row);
        auto step = [&](Index k, Value sum) {
          Value weight = loadWeight(weights, k, firstColumn + column);
          if (op.getScale())
            weight = dequantizeWeight(b, {b, weight}, Scales::of(b, op), k,
                                      firstColumn + column)
                         .get();
          return applyRegion(b, op.getStep(),
                             {(terms + k).load(1), weight, sum});
        };
        auto combine = [&](Value left, Value right) {
          return applyRegion(b, op.getCombine(), {left, right});
        };
        auto seed = [&] {
          return (readPart(b, op.getSeed(), 0, b.getF32Type())[row] + column)
              .load(1);
        };
        auto output = [&](Index part, Value sum) {
          out.at({row, part, column}).store(sum);
        };

        Sum sum{op.getPlan(), op.getInit(), step, combine};
        if (op.getSeed())
          sum.seed = seed;
        if (op.isPartial())
          sum.output = output;
        // A sum of integers has no plan, because any order gives the same.
        Value total = op.getPlan()
                          ? runPlan(b, sum, stack)
                          : b.fold(0, weights.rows, 1, b.splat(1, op.getInit()),
                                   [&](Index k, const Values &earlier) {
                                     return Values{step(k, earlier[0])};
                                   })[0];
        if (!op.isPartial())
          finishElement(b, op, total, listed, column);
        else if (!op.getPlan())
          output(0, total);
      });
}

void emit(KernelEmitter &b, kernel::JoinOp op) {
  Type part = op.getLoad().getArgument(0).getType();
  // `load` ignores the accumulator, so only the type of this matters.
  TypedAttr init = b.getZeroAttr(op.getCombine().getArgument(0).getType());
  forEachElement(
      b, b.dim(op.getOut(), 0), b.dim(op.getOut(), 1),
      PlanReader(b, op.getPlan()).steps(),
      [&](Index row, Index column, Pointer stack) {
        // Each step of this plan has one term, which is a whole subtree.
        auto load = [&](Index term, Value) {
          return applyRegion(
              b, op.getLoad(),
              (readPart(b, op.getParts(), term, part)[row] + column).load(1));
        };
        auto combine = [&](Value left, Value right) {
          return applyRegion(b, op.getCombine(), {left, right});
        };
        finishElement(b, op,
                      runPlan(b, {op.getPlan(), init, load, combine}, stack),
                      row, column);
      });
}

void emit(KernelEmitter &b, kernel::DequantizeOp op) {
  Weights codes(b.inspect(op.getW()), /*transposed=*/false);
  forEachElement(b, codes.rows, codes.columns, b.index(Index(1).get(b)),
                 [&](Index row, Index column, Pointer) {
                   Value code = loadWeight(codes, row, column);
                   b.inspect(op.getOut())
                       .at({row, column})
                       .store(dequantizeWeight(b, {b, code}, Scales::of(b, op),
                                               row, column)
                                  .get());
                 });
}

void emit(KernelEmitter &b, kernel::BlockMatmulOp op) {
  Strided out = b.inspect(op.getOut());
  forEachElement(b, out.sizes[0], out.sizes[1] * blocks::columns,
                 b.dim(op.getX(), 1), [&](Index row, Index column, Pointer) {
                   blocks::emitElement(b, op, row, column);
                 });
}

} // namespace mc2::reference
