#include "compiler/Passes.h"
#include "compiler/analysis/Invariance.h"
#include "compiler/conversion/to_ordered/Ordering.h"
#include "dialects/mc2/AttributeNames.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;

namespace mc2 {

#define GEN_PASS_DEF_VERIFYINVARIANCEPASS
#include "compiler/Passes.h.inc"

static bool reducesFloats(Operation *op) {
  auto nest = dyn_cast<linalg::LinalgOp>(op);
  return (isa<linalg::SoftmaxOp>(op) ||
          (nest && nest.getNumReductionLoops() != 0)) &&
         llvm::any_of(op->getResultTypes(), [](Type type) {
           return isa<FloatType>(getElementTypeOrSelf(type));
         });
}

static LogicalResult verifyOrdersAreFixed(ModuleOp module) {
  bool areFixed = true;
  module.walk([&](Operation *op) {
    if (!reducesFloats(op) || op->hasAttr(attr::meant))
      return;
    op->emitOpError("is a reduction with no fixed order; run "
                    "mc2-batch-invariance first");
    areFixed = false;
  });
  return success(areFixed);
}

static bool hasExceptions(func::FuncOp function) {
  return function
      .walk([](Operation *op) {
        return op->hasAttr(attr::meant) ? WalkResult::interrupt()
                                        : WalkResult::advance();
      })
      .wasInterrupted();
}

namespace {

struct VerifyInvariance : impl::VerifyInvariancePassBase<VerifyInvariance> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    if (llvm::none_of(module.getOps<func::FuncOp>(), isKernelOnTensors))
      return markAllAnalysesPreserved();
    // The proof knows ordered ops alone. Others, whose order is not in doubt,
    // are checked as what they become.
    OwningOpRef<ModuleOp> ordered = module.clone();
    if (failed(verifyOrdersAreFixed(module)) || failed(inlineCalls(*ordered)))
      return signalPassFailure();
    for (auto function : ordered->getOps<func::FuncOp>()) {
      if (!isKernelOnTensors(function))
        continue;
      if (failed(orderFunction(function)) || failed(proveInvariance(function)))
        signalPassFailure();
      module.lookupSymbol(function.getSymName())
          ->setAttr(attr::invariance,
                    StringAttr::get(&getContext(), hasExceptions(function)
                                                       ? "excepted"
                                                       : "proved"));
    }
  }
};

} // namespace
} // namespace mc2
