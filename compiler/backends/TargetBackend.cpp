#include "compiler/backends/TargetBackend.h"

#include "compiler/Passes.h"

#include "mlir/Conversion/SCFToControlFlow/SCFToControlFlow.h"

using namespace mlir;

namespace mc2 {

void buildHostLowering(OpPassManager &passes) {
  // Parallel regions are outlined while their bodies are still one block. A
  // kernel can be left from within a loop only once loops are branches.
  passes.addPass(createLowerRuntimePass());
  passes.addPass(createSCFToControlFlowPass());
  passes.addPass(createConvertToLLVMPass());
}

void TargetBackend::buildLoweringPipeline(OpPassManager &passes,
                                          const Target &) const {
  buildHostLowering(passes);
}

} // namespace mc2
