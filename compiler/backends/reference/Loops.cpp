#include "compiler/backends/reference/Kernels.h"

using namespace mlir;

namespace mc2::reference {

void forEachTask(KernelEmitter &b, Index tasks, Index cost, Index bytes,
                 function_ref<void(Index, Pointer)> body) {
  Index threadBytes = roundUp(b.index(bytes.get(b)), cacheLineBytes);
  b.withScratch(b.threadCount() * threadBytes, [&](Pointer scratch) {
    b.parallel(tasks, cost, [&](Index task, Index thread) {
      body(task, scratch + thread * threadBytes);
    });
  });
}

Value runPlan(KernelEmitter &b, const Sum &sum, Pointer scratch) {
  Pointer stack = scratch.as(sum.init.getType());
  PlanReader plan(b, sum.plan);
  b.loop(plan.steps(), [&](Index number) {
    Step step = plan[number];
    Pointer top = stack + step.level + step.merges;
    b.when(step.start == MC2_START_FRESH,
           [&] { top.store(b.splat(1, sum.init)); });
    if (sum.seed)
      b.when(step.start == MC2_START_SEED, [&] { top.store(sum.seed()); });

    Values value = b.fold(step.begin, step.end, 1, top.load(1),
                          [&](Index term, const Values &earlier) {
                            return Values{sum.step(term, earlier[0])};
                          });
    value =
        b.fold(0, step.merges, 1, value, [&](Index merge, const Values &right) {
          return Values{sum.combine((top + (-1 - merge)).load(1), right[0])};
        });
    (stack + step.level).store(value[0]);
    if (sum.output)
      b.when(0 <= step.output, [&] { sum.output(step.output, value[0]); });
  });
  return stack.load(1);
}

} // namespace mc2::reference
