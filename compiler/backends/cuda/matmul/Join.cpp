#include "compiler/backends/common/Regions.h"
#include "compiler/backends/cuda/Kernels.h"
#include "compiler/backends/cuda/matmul/Problem.h"

using namespace mlir;

namespace mc2::cuda {

void emit(CudaEmitter &b, kernel::JoinOp op) {
  Strided out = b.inspect(op.getOut());
  DevicePlan plan(b, op.getPlan());
  DeviceParts parts(b, op.getParts());
  b.launchForEach(
      "join", out.sizes[0], out.sizes[1], [&](Index row, Index column) {
        // Each step of this plan has one term, which is a whole subtree.
        auto load = [&](const Step &step, const Values &) {
          Rows part =
              parts.at(step.begin, op.getLoad().getArgument(0).getType());
          return Values{
              applyRegion(b, op.getLoad(), (part[row] + column).load(1))};
        };
        auto combine = [&](Value left, Value right) {
          return applyRegion(b, op.getCombine(), {left, right});
        };
        Stack stack = localStack(b, op.getCombine().getArgument(0).getType());
        runPlan(plan, stack, {load, combine});
        finish(b, op.getFinish(), op.getExtras(), op.getOuts(), row, column,
               {b, stack.load(0).front()});
      });
}

} // namespace mc2::cuda
