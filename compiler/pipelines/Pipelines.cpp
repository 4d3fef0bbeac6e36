#include "compiler/pipelines/Pipelines.h"

#include "compiler/passes/Passes.h"

#include "mlir/Conversion/AffineToStandard/AffineToStandard.h"
#include "mlir/Conversion/SCFToControlFlow/SCFToControlFlow.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Func/Transforms/Passes.h"
#include "mlir/Dialect/MemRef/Transforms/Passes.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Transforms/Passes.h"

using namespace mlir;

namespace mc2 {

#define GEN_PASS_REGISTRATION
#include "compiler/passes/Passes.h.inc"

static void buildTargetStage(OpPassManager &passes, StringRef target) {
  passes.addPass(createCpuCodegenPass({target.str()}));
  passes.addPass(func::createDuplicateFunctionEliminationPass());
  passes.addPass(memref::createExpandStridedMetadataPass());
  passes.addPass(createLowerAffinePass());
  passes.addPass(createCanonicalizerPass());
  passes.addPass(createCSEPass());
}

static void buildLoweringStage(OpPassManager &passes) {
  // Parallel regions are outlined while their bodies are still one block. A
  // kernel can be left from within a loop only once loops are branches.
  passes.addPass(createLowerRuntimePass());
  passes.addPass(createSCFToControlFlowPass());
  passes.addPass(createConvertToLLVMPass());
}

void buildPipeline(OpPassManager &passes, Stage from, Stage to,
                   const PipelineOptions &options) {
  auto includes = [&](Stage stage) { return from < stage && stage <= to; };
  if (includes(Stage::Ordered)) {
    passes.addPass(createDigestCodePass());
    // It begins with the half of mc2-fuse that works on collectives.
    passes.addPass(createBatchInvariancePass());
    if (options.verifiesInvariance)
      passes.addPass(createVerifyInvariancePass());
  }
  // A reduction is classified before anything joins it.
  if (includes(Stage::Fused))
    passes.addPass(createFusePass());
  if (includes(Stage::Buffers))
    passes.addPass(createBufferizePass());
  // Slots are memory, so tiles are scheduled on buffers.
  if (includes(Stage::Overlapped)) {
    passes.addNestedPass<func::FuncOp>(createOverlapPass());
    passes.addPass(createRestartPass());
  }
  if (includes(Stage::Target))
    buildTargetStage(passes, options.target);
  if (includes(Stage::LLVMDialect))
    buildLoweringStage(passes);
}

namespace {

struct TargetOptions : PassPipelineOptions<TargetOptions> {
  Option<std::string> target{*this, "target",
                             llvm::cl::desc("avx512, avx2, neon or generic"),
                             llvm::cl::init("generic")};
};

} // namespace

void registerPassesAndPipelines() {
  registerMC2Passes();
  registerTransformsPasses();
  registerPass([] { return createSCFToControlFlowPass(); });
  PassPipelineRegistration<TargetOptions>(
      "mc2-target", "The target stage: mc2-cpu-codegen and its clean-up",
      [](OpPassManager &passes, const TargetOptions &options) {
        buildTargetStage(passes, options.target);
      });
  PassPipelineRegistration<>("mc2-lower",
                             "From the target stage to the LLVM dialect",
                             buildLoweringStage);
  PassPipelineRegistration<TargetOptions>(
      "mc2-compile", "All stages, from a source to the LLVM dialect",
      [](OpPassManager &passes, const TargetOptions &options) {
        buildPipeline(passes, Stage::Input, Stage::LLVMDialect,
                      {options.target});
      });
}

} // namespace mc2
