#include "compiler/backends/cpu/matmul/Join.h"

#include "abi/kernel_abi.h"
#include "compiler/backends/common/PlanReader.h"
#include "compiler/backends/common/Regions.h"
#include "compiler/backends/cpu/matmul/Finish.h"

using namespace mlir;

namespace mc2::cpu {

/// Slots are padded to this, so whole strips can be read from them.
static constexpr int64_t strip = MC2_COLUMN_ALIGN;

/// Leaves the sums of one strip of one row at the bottom of `stack`.
static void emitStrip(CpuEmitter &b, kernel::JoinOp op, PlanReader &plan,
                      Index row, Index column, Pointer stack) {
  Type partType = op.getLoad().getArgument(0).getType();
  b.loop(plan.steps(), [&](Index position) {
    Step step = plan[position];
    Pointer part =
        readPart(b, op.getParts(), step.begin, partType)[row] + column;
    Value subtree = applyRegion(b, op.getLoad(), part.load(strip));
    Index top = step.level + step.merges - 1;
    Values sum = b.fold(
        0, step.merges, 1, subtree, [&](Index merge, const Values &right) {
          Value left = (stack + (top - merge) * strip).load(strip);
          return Values{applyRegion(b, op.getCombine(), {left, right.front()})};
        });
    (stack + step.level * strip).store(sum.front());
  });
}

void emitJoin(CpuEmitter &b, kernel::JoinOp op) {
  Finish finish = Finish::of(b, op.getFinish(), op.getExtras(), op.getOuts());
  PlanReader plan(b, op.getPlan());
  Index columns = b.dim(op.getOut(), 1);
  Index stackSize = plan.levels() * strip;
  Index cost = (plan.steps() + 2) * columns / b.lanes;
  b.withScratch(
      b.threadCount() * stackSize * sizeof(float), [&](Pointer scratch) {
        b.parallel(b.dim(op.getOut(), 0), cost, [&](Index row, Index thread) {
          Pointer stack = scratch.as(op.getCombine().getArgument(0).getType()) +
                          thread * stackSize;
          b.loop(0, columns, strip, [&](Index column) {
            emitStrip(b, op, plan, row, column, stack);
            finish.emit(b, stack, row, column, min(columns - column, strip));
          });
        });
      });
}

} // namespace mc2::cpu
