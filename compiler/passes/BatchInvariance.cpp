#include "compiler/ordering/Ordering.h"
#include "compiler/passes/Passes.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;

namespace mc2 {

#define GEN_PASS_DEF_BATCHINVARIANCEPASS
#include "compiler/passes/Passes.h.inc"

namespace {

struct BatchInvariance : impl::BatchInvariancePassBase<BatchInvariance> {
  void runOnOperation() override {
    if (failed(inlineCalls(getOperation())))
      return signalPassFailure();
    for (auto function : getOperation().getOps<func::FuncOp>())
      if (isKernelOnTensors(function) && failed(orderFunction(function)))
        signalPassFailure();
  }
};

} // namespace
} // namespace mc2
