// The stages from a source to the LLVM dialect.
#ifndef MC2_COMPILER_PIPELINES_PIPELINES_H
#define MC2_COMPILER_PIPELINES_PIPELINES_H

#include "abi/Targets.h"

namespace mlir {
class DialectRegistry;
class OpPassManager;
} // namespace mlir

namespace mc2 {

/// In order. A stage leaves IR that has been through it as it is, so a pipeline
/// takes the output of any stage.
enum class Stage {
  Input,
  Ordered,
  Fused,
  Buffers,
  Overlapped,
  /// This is the last stage that is the same for all targets.
  Kernels,
  Scheduled,
  Target,
  LLVMDialect
};

struct PipelineOptions {
  /// The stages after Stage::Kernels need it.
  const Target *target = nullptr;
  bool verifiesInvariance = true;
};

/// The stages after `from`, up to and including `to`.
void buildPipeline(mlir::OpPassManager &passes, Stage from, Stage to,
                   const PipelineOptions &options);

/// All dialects that any stage reads or writes.
void registerDialects(mlir::DialectRegistry &registry);

/// Makes passes and pipelines known to the command line of mc2-opt.
void registerPassesAndPipelines();

} // namespace mc2

#endif // MC2_COMPILER_PIPELINES_PIPELINES_H
