#include "compiler/Passes.h"
#include "compiler/analysis/Initialization.h"
#include "compiler/analysis/Replication.h"
#include "compiler/conversion/to_ordered/Ordering.h"
#include "compiler/conversion/to_ordered/Preparation.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;

namespace mc2 {

#define GEN_PASS_DEF_BATCHINVARIANCEPASS
#include "compiler/Passes.h.inc"

static LogicalResult order(func::FuncOp function) {
  // Some operands show only in named ops, and others only in ordered ones.
  return failure(failed(holdFp8AsBytes(function)) ||
                 failed(markOperandsOfWholeLayers(function)) ||
                 failed(orderFunction(function)) ||
                 failed(verifyInitialization(function)) ||
                 failed(markOperandsOfWholeLayers(function)));
}

namespace {

struct BatchInvariance : impl::BatchInvariancePassBase<BatchInvariance> {
  void runOnOperation() override {
    if (failed(inlineCalls(getOperation())))
      return signalPassFailure();
    for (auto function : getOperation().getOps<func::FuncOp>())
      if (isKernelOnTensors(function) && failed(order(function)))
        signalPassFailure();
  }
};

} // namespace
} // namespace mc2
