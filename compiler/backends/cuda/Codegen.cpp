#include "compiler/backends/common/KernelCodegen.h"
#include "compiler/backends/cuda/Kernels.h"
#include "compiler/backends/cuda/Memories.h"
#include "compiler/backends/cuda/Passes.h"
#include "dialects/mc2rt/Ops.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace mc2::cuda {

#define GEN_PASS_DEF_CUDACODEGENPASS
#include "compiler/backends/cuda/Passes.h.inc"

template <typename Schedule, typename Op>
static Schedule scheduleOf(Op op) {
  return dyn_cast_or_null<Schedule>(op.getScheduleAttr());
}

static bool generate(Operation *op, SymbolTable &symbols) {
  CudaEmitter b(op, symbols);
  bool isKnown = true;
  TypeSwitch<Operation *>(op)
      .Case([&](kernel::MatmulOp matmul) {
        if (matmul.getTensorCores())
          emit(b, matmul, scheduleOf<TensorMatmulScheduleAttr>(matmul));
        else
          emit(b, matmul, scheduleOf<MatmulScheduleAttr>(matmul));
      })
      .Case([&](kernel::RowsOp rows) {
        emit(b, rows, scheduleOf<RowsScheduleAttr>(rows));
      })
      .Case([&](kernel::AttentionOp attention) {
        emit(b, attention, scheduleOf<AttentionScheduleAttr>(attention));
      })
      .Case<kernel::JoinOp, kernel::DequantizeOp, kernel::BlockMatmulOp,
            kernel::SampleOp, kernel::CopyOp, kernel::WriteCacheOp>(
          [&](auto known) { emit(b, known); })
      .Default([&](Operation *) { isKnown = false; });
  return isKnown;
}

template <typename Schedule, typename Op>
static WalkResult require(Op op) {
  if (scheduleOf<Schedule>(op))
    return WalkResult::advance();
  return op.emitOpError() << "needs a schedule #mc2cuda."
                          << Schedule::getMnemonic()
                          << "; mc2-cuda-schedule gives one to an op that "
                             "has none";
}

static WalkResult requireSchedule(Operation *op) {
  return TypeSwitch<Operation *, WalkResult>(op)
      .Case([](kernel::MatmulOp matmul) {
        return matmul.getTensorCores()
                   ? require<TensorMatmulScheduleAttr>(matmul)
                   : require<MatmulScheduleAttr>(matmul);
      })
      .Case(require<RowsScheduleAttr, kernel::RowsOp>)
      .Case(require<AttentionScheduleAttr, kernel::AttentionOp>)
      .Default(WalkResult::advance());
}

namespace {

struct CudaCodegen : impl::CudaCodegenPassBase<CudaCodegen> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    if (module.walk(requireSchedule).wasInterrupted())
      return signalPassFailure();
    mergeRowCopies(module);
    DenseSet<Operation *> settled = findSettledScalars(module);
    if (failed(replaceKernels(module, "cuda", generate)) ||
        failed(bridgeMemories(module, settled)))
      signalPassFailure();
  }
};

} // namespace

} // namespace mc2::cuda
