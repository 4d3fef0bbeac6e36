#include "compiler/backends/cpu/rows/Rows.h"

#include "compiler/backends/common/RowBuffers.h"
#include "compiler/backends/common/RowWalks.h"
#include "compiler/backends/cpu/rows/RowLoops.h"
#include "compiler/backends/cpu/rows/Transposition.h"

using namespace mlir;

namespace mc2::cpu {

/// Returns roughly the vector instructions that `op` takes for one row.
static Index estimateCost(CpuEmitter &b, Operation *op, unsigned depth,
                          const RowBuffers &buffers) {
  constexpr int64_t routineCost = 24;
  if (op->hasTrait<WalksRows>())
    return routineCost * buffers.sizeOf(op->getOperand(0), depth) + 1;
  int64_t instructions = 0;
  for (Operation &inner : op->getRegion(0).getOps())
    instructions += isa<MathOp>(inner) ? routineCost : 1;
  SmallVector<Access> accesses = getAccesses(op);
  Index elements = b.index(Index(instructions).get(b));
  for (unsigned loop = 0; loop < accesses.back().map.getNumDims(); ++loop) {
    if (accesses.back().axisOf(loop).value_or(depth) < depth)
      continue;
    for (const Access &access : accesses)
      if (std::optional<unsigned> axis = access.axisOf(loop)) {
        elements = elements * buffers.sizeOf(access.value, *axis);
        break;
      }
  }
  return elements / b.lanes + instructions;
}

void emitRows(CpuEmitter &b, kernel::RowsOp op, RowsScheduleAttr schedule) {
  Block &body = *op.getBody();
  if (MapOp map = findTransposition(op))
    return emitTransposition(b, map);
  RowBuffers buffers(b, op, rowStackBytes);
  unsigned depth = op.getDepth();
  Access result = getAccesses(&body.front()).back();
  SmallVector<Index> sizes;
  for (unsigned axis = 0; axis < depth; ++axis)
    sizes.push_back(buffers.sizeOf(result.value, axis));
  Index cost = 0;
  for (Operation &inner : body)
    cost = cost + estimateCost(b, &inner, depth, buffers);

  // Where one op has the threads to itself, they share out its rows in runs.
  auto reduction = dyn_cast<ReduceOp>(body.front());
  bool hasRuns =
      llvm::hasSingleElement(body) && depth + 1 == result.rank() &&
      (isa<MapOp>(body.front()) || (reduction && reduction.getTree()));
  int64_t runColumns = schedule.getRunColumns();
  Index columns = hasRuns ? buffers.sizeOf(result.value, depth) : 0;
  if (hasRuns) {
    sizes.push_back(ceilDiv(columns, runColumns));
    cost = cost / max(sizes.back(), 1) + 1;
  }
  Index units = b.index(Index(1).get(b));
  Index perTask = ceilDiv(schedule.getTaskCost(), cost);
  for (Index size : sizes)
    units = units * size;

  auto emitUnit = [&](Index unit, Pointer scratch) {
    SmallVector<Index> outer = delinearize(unit, sizes);
    auto locate = [&](Value buffer) { return buffers.locate(buffer, scratch); };
    RowWork work{ArrayRef(outer).take_front(depth), std::nullopt, locate,
                 scratch.as(b.getF32Type()), op.getPlan()};
    if (hasRuns)
      work.columns = {outer.back() * runColumns,
                      min((outer.back() + 1) * runColumns, columns)};
    for (Operation &inner : body) {
      b.setLoc(inner.getLoc());
      if (inner.hasTrait<WalksRows>())
        emitRowWalk(b, &inner, work.outer, locate);
      else
        emitRowLoops(b, &inner, work);
    }
  };
  Index threadBytes = buffers.getScratchBytes();
  b.withScratch(b.threadCount() * threadBytes, [&](Pointer scratch) {
    b.parallel(ceilDiv(units, perTask), cost * perTask,
               [&](Index task, Index thread) {
                 b.loop(task * perTask, min((task + 1) * perTask, units), 1,
                        [&](Index unit) {
                          emitUnit(unit, scratch + thread * threadBytes);
                        });
               });
  });
}

} // namespace mc2::cpu
