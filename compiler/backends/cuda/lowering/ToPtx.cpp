#include "compiler/backends/cuda/CudaEmitter.h"
#include "compiler/backends/cuda/Passes.h"
#include "compiler/backends/cuda/lowering/Ptx.h"
#include "compiler/conversion/to_llvm/Patterns.h"
#include "compiler/conversion/to_llvm/Strings.h"
#include "compiler/support/Checkpoint.h"

#include "mlir/Conversion/GPUToNVVM/GPUToNVVMPass.h"
#include "mlir/Conversion/LLVMCommon/ConversionTarget.h"
#include "mlir/Conversion/LLVMCommon/TypeConverter.h"
#include "mlir/Conversion/SCFToControlFlow/SCFToControlFlow.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Target/LLVMIR/Export.h"

using namespace mlir;

namespace mc2::cuda {

#define GEN_PASS_DEF_CUDATOPTXPASS
#include "compiler/backends/cuda/Passes.h.inc"

static LogicalResult convertToNvvm(gpu::GPUModuleOp module) {
  MLIRContext *context = module.getContext();
  LLVMTypeConverter types(context);
  configureGpuToNVVMTypeConverter(types);
  RewritePatternSet patterns(context);
  // Upstream's patterns for GPUs would make fma and sqrt calls to libdevice.
  populateGpuToNVVMConversionPatterns(types, patterns, /*benefit=*/0);
  LLVMConversionTarget target(*context);
  target.addLegalDialect<NVVM::NVVMDialect>();
  target.addLegalOp<gpu::GPUModuleOp>();
  return convertToLLVM(module, types, std::move(patterns), target);
}

static LogicalResult serialize(gpu::GPUModuleOp module, std::string &ptx) {
  bool needsHopper = false;
  for (gpu::GPUFuncOp kernel : module.getOps<gpu::GPUFuncOp>())
    needsHopper |= static_cast<bool>(kernel->removeAttr(hopperAttr));
  if (failed(convertToNvvm(module)))
    return failure();
  llvm::LLVMContext context;
  std::unique_ptr<llvm::Module> translated =
      translateModuleToLLVMIR(module, context, "mc2");
  if (!translated)
    return failure();
  if (llvm::Error error =
          emitPtx(*translated, needsHopper ? hopper : ampere).moveInto(ptx))
    return emitError(module.getLoc(), toString(std::move(error)));
  if (llvm::Error error = verifyExact(ptx))
    return emitError(module.getLoc())
           << "the PTX could change a bit: " << toString(std::move(error));
  return success();
}

namespace {

struct CudaToPtx : impl::CudaToPtxPassBase<CudaToPtx> {
  void runOnOperation() override {
    OpPassManager toBranches(gpu::GPUModuleOp::getOperationName());
    toBranches.addPass(createSCFToControlFlowPass());
    SymbolTable symbols(getOperation());
    for (gpu::GPUModuleOp module :
         llvm::to_vector(getOperation().getOps<gpu::GPUModuleOp>())) {
      if (failed(runPipeline(toBranches, module)) || stopsAtCheckpoint())
        return signalPassFailure();
      std::string ptx;
      if (failed(serialize(module, ptx)))
        return signalPassFailure();
      StringAttr name = module.getSymNameAttr();
      Location location = module.getLoc();
      symbols.erase(module);
      defineString(symbols, location, name, ptx);
    }
  }
};

} // namespace

} // namespace mc2::cuda
