// The passes that all back ends share. Passes.td describes them.
#ifndef MC2_COMPILER_PASSES_H
#define MC2_COMPILER_PASSES_H

#include "mlir/Pass/Pass.h"

namespace mlir {
class ModuleOp;
namespace func {
class FuncOp;
} // namespace func
} // namespace mlir

namespace mc2 {

#define GEN_PASS_DECL
#include "compiler/Passes.h.inc"

} // namespace mc2

#endif // MC2_COMPILER_PASSES_H
