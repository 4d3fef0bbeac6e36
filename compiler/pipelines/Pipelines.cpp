#include "compiler/pipelines/Pipelines.h"

#include "compiler/Passes.h"
#include "compiler/pipelines/Backends.h"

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
#include "compiler/Passes.h.inc"

static void buildTargetStage(OpPassManager &passes, const Target &target) {
  const TargetBackend &backend = getBackendOf(target);
  backend.buildCodegenPipeline(passes, target);
  passes.addPass(func::createDuplicateFunctionEliminationPass());
  passes.addPass(createExactArithmeticPass({backend.convertsF16(target)}));
  passes.addPass(memref::createExpandStridedMetadataPass());
  passes.addPass(createLowerAffinePass());
  passes.addPass(createCanonicalizerPass());
  passes.addPass(createCSEPass());
}

void buildPipeline(OpPassManager &passes, Stage from, Stage to,
                   const PipelineOptions &options) {
  auto includes = [&](Stage stage) { return from < stage && stage <= to; };
  if (includes(Stage::Ordered)) {
    passes.addPass(createDigestCodePass());
    // It begins with the half of mc2-fuse that works on collectives.
    passes.addPass(createBatchInvariancePass());
    if (options.verifiesInvariance) {
      passes.addNestedPass<func::FuncOp>(createAlignRequestsPass());
      passes.addPass(createVerifyInvariancePass());
    }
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
  // Forming kernels removes buffers, so the rest are planned after it.
  if (includes(Stage::Kernels)) {
    passes.addPass(createFormKernelsPass());
    passes.addNestedPass<func::FuncOp>(createPlanBuffersPass());
  }
  if (to <= Stage::Kernels)
    return;

  const Target &target = *options.target;
  if (includes(Stage::Scheduled)) {
    passes.addPass(createSetTargetPass({std::string(target.name)}));
    getBackendOf(target).buildSchedulePipeline(passes, target);
  }
  if (includes(Stage::Target))
    buildTargetStage(passes, target);
  if (includes(Stage::LLVMDialect))
    getBackendOf(target).buildLoweringPipeline(passes, target);
}

namespace {

struct TargetOptions : PassPipelineOptions<TargetOptions> {
  Option<std::string> target{
      *this, "target",
      llvm::cl::desc("A target's name; by default the portable one"),
      llvm::cl::init(std::string(allTargets.back().name))};
};

} // namespace

static void registerStages(StringRef name, StringRef description, Stage from,
                           Stage to) {
  PassPipelineRegistration<TargetOptions>(
      name, description,
      [=](OpPassManager &passes, const TargetOptions &options) {
        // A pipeline cannot fail as it is built, so a pass reports a bad name.
        if (const Target *target = findTarget(options.target.getValue()))
          buildPipeline(passes, from, to, {target});
        else
          passes.addPass(createSetTargetPass({options.target}));
      });
}

void registerPassesAndPipelines() {
  registerMC2Passes();
  registerTransformsPasses();
  registerPass([] { return createSCFToControlFlowPass(); });
  for (const TargetBackend *backend : getBackends())
    backend->registerPasses();
  registerStages("mc2-schedule", "Form kernels, and schedule them for a target",
                 Stage::Overlapped, Stage::Scheduled);
  registerStages("mc2-target",
                 "Form kernels, schedule them and generate their loops",
                 Stage::Overlapped, Stage::Target);
  PassPipelineRegistration<>("mc2-lower",
                             "From loops on the host to the LLVM dialect",
                             buildHostLowering);
  registerStages("mc2-compile", "All stages, from a source to the LLVM dialect",
                 Stage::Input, Stage::LLVMDialect);
}

} // namespace mc2
