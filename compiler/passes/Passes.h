// All of mc2's passes. Passes.td describes them.
#ifndef MC2_COMPILER_PASSES_PASSES_H
#define MC2_COMPILER_PASSES_PASSES_H

#include "mlir/Pass/Pass.h"

namespace mlir {
class DialectRegistry;
class ModuleOp;
namespace func {
class FuncOp;
} // namespace func
} // namespace mlir

namespace mc2 {

#define GEN_PASS_DECL
#include "compiler/passes/Passes.h.inc"

/// Teaches One-Shot Bufferize the mc2 ops.
void registerBufferizationModels(mlir::DialectRegistry &registry);

} // namespace mc2

#endif // MC2_COMPILER_PASSES_PASSES_H
