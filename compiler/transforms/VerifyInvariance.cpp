#include "compiler/Passes.h"
#include "compiler/analysis/Invariance.h"
#include "compiler/conversion/to_ordered/Ordering.h"
#include "dialects/mc2/ParameterNames.h"
#include "dialects/mc2/ScalarOps.h"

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
    if (usesF64(op) && isa<linalg::SoftmaxOp>(op))
      op->emitOpError("has no pinned form in f64; convert its operand to f32");
    else
      op->emitOpError("is a reduction with no fixed order; run "
                      "mc2-batch-invariance first");
    areFixed = false;
  });
  return success(areFixed);
}

static void warnOfNoBatch(func::FuncOp function) {
  auto *first = llvm::find_if(function.getArguments(), [](Value argument) {
    auto type = dyn_cast<RankedTensorType>(argument.getType());
    return type && type.getRank() != 0;
  });
  bool saysItHasNone =
      llvm::any_of(function.getArguments(), [&](BlockArgument each) {
        return function.getArgAttr(each.getArgNumber(), attr::batch);
      });
  if (first == function.args_end() || saysItHasNone)
    return;
  emitWarning(function.getLoc())
      << "nothing is proved about " << function.getName()
      << ", since no dimension is known to be its batch; mark one, as in "
      << "--batch " << getArgumentName(function, first->getArgNumber())
      << "=0 or {" << attr::batch << " = 0}, or write {" << attr::batch
      << " = []} if it has none";
}

static void record(func::FuncOp function, const Proof &proof) {
  Builder b(function.getContext());
  if (proof.covers.empty()) {
    warnOfNoBatch(function);
    function->setAttr(attr::invariance, b.getStringAttr("unchecked"));
    function->removeAttr(attr::covers);
    return;
  }
  function->setAttr(
      attr::invariance,
      b.getStringAttr(proof.hasExceptions ? "excepted" : "proved"));
  function->setAttr(attr::covers, proof.covers);
}

namespace {

struct VerifyInvariance : impl::VerifyInvariancePassBase<VerifyInvariance> {
  using Base::Base;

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
      std::optional<Proof> proof;
      if (succeeded(orderFunction(function)))
        proof = proveInvariance(function, ignored);
      if (proof)
        record(module.lookupSymbol<func::FuncOp>(function.getSymName()),
               *proof);
      else
        signalPassFailure();
    }
  }
};

} // namespace
} // namespace mc2
