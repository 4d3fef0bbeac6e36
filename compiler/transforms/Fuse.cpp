#include "compiler/Passes.h"
#include "compiler/conversion/to_ordered/Ordering.h"
#include "compiler/transforms/ElementwiseFusion.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Shard/IR/ShardOps.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;

namespace mc2 {

#define GEN_PASS_DEF_FUSEPASS
#include "compiler/Passes.h.inc"

namespace {

struct Fuse : impl::FusePassBase<Fuse> {
  void runOnOperation() override {
    if (failed(inlineCalls(getOperation())))
      return signalPassFailure();
    for (auto function : getOperation().getOps<func::FuncOp>()) {
      if (!isKernelOnTensors(function))
        continue;
      if (failed(fuseCollectives(function)))
        return signalPassFailure();
      fuseElementwise(function);
      eraseUnusedOps(function);
    }
    for (auto grid :
         llvm::make_early_inc_range(getOperation().getOps<shard::GridOp>()))
      if (SymbolTable::symbolKnownUseEmpty(grid, getOperation()))
        grid.erase();
  }
};

} // namespace
} // namespace mc2
