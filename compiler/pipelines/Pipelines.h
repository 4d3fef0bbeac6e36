// The stages from a source to the LLVM dialect.
#ifndef MC2_COMPILER_PIPELINES_PIPELINES_H
#define MC2_COMPILER_PIPELINES_PIPELINES_H

#include "llvm/ADT/StringRef.h"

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
  Target,
  LLVMDialect
};

struct PipelineOptions {
  llvm::StringRef target;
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
