// The passes of the back end `cpu`. Passes.td describes them.
#ifndef MC2_COMPILER_BACKENDS_CPU_PASSES_H
#define MC2_COMPILER_BACKENDS_CPU_PASSES_H

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"

namespace mc2::cpu {

#define GEN_PASS_DECL
#include "compiler/backends/cpu/Passes.h.inc"

} // namespace mc2::cpu

#endif // MC2_COMPILER_BACKENDS_CPU_PASSES_H
