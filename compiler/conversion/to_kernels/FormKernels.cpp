#include "compiler/Passes.h"
#include "compiler/conversion/to_kernels/Kernels.h"
#include "dialects/mc2/MatmulForms.h"
#include "dialects/mc2rt/Ops.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Transforms/WalkPatternRewriteDriver.h"

using namespace mlir;

namespace mc2 {

#define GEN_PASS_DEF_FORMKERNELSPASS
#include "compiler/Passes.h.inc"

static WalkResult verifyReady(OrderedOpInterface op) {
  for (OpOperand &operand : op->getOpOperands()) {
    Type type = operand.get().getType();
    if (isa<TensorType>(type))
      return op.emitOpError("is on tensors; run mc2-bufferize first");
    if (isa<CommType>(type))
      return op.emitOpError("goes across ranks; run mc2-overlap first");
    if (auto buffer = dyn_cast<MemRefType>(type);
        buffer && (!buffer.isStrided() ||
                   (op.getLayoutNeed(operand) != LayoutNeed::AnyStrides &&
                    !buffer.isLastDimUnitStride())))
      return op.emitOpError()
             << "needs rows that are contiguous, but got " << type;
  }
  auto reduction = dyn_cast<ReduceOp>(*op);
  if (reduction && reduction.getRows() && !classify(reduction))
    return op.emitOpError("lists its rows, but is no product of two matrices");
  if (reduction && isa<IntegerAttr>(reduction.getInit()) &&
      !isMatmul(reduction))
    return op.emitOpError("sums in i32, but is no product of two i8 matrices");
  return WalkResult::advance();
}

static WalkResult verifyIsInKernel(OrderedOpInterface op) {
  if (isa<kernel::RowsOp>(op->getParentOp()))
    return WalkResult::advance();
  return op.emitOpError("has no kernel; run mc2-overlap first");
}

namespace {

struct FormKernels : impl::FormKernelsPassBase<FormKernels> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    if (module.walk(verifyReady).wasInterrupted())
      return signalPassFailure();
    RewritePatternSet patterns(&getContext());
    populateMatmulPatterns(patterns);
    populateLayerKernelPatterns(patterns);
    walkAndApplyPatterns(module, std::move(patterns));
    SmallVector<kernel::MatmulOp> matmuls;
    module.walk([&](kernel::MatmulOp op) { matmuls.push_back(op); });
    llvm::for_each(matmuls, foldMapIntoFinish);
    groupRows(module);
    module.walk(foldIntoMatmuls);
    if (module.walk(verifyIsInKernel).wasInterrupted())
      signalPassFailure();
  }
};

} // namespace

} // namespace mc2
