// Turns an element function in LLVM IR into pinned scalar code.
#ifndef MC2_COMPILER_ELEMENTS_ELEMENTIMPORT_H
#define MC2_COMPILER_ELEMENTS_ELEMENTIMPORT_H

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace llvm {
class Function;
class Module;
} // namespace llvm

namespace mc2 {

/// Inlines, unrolls, and turns memory into values, with no change to any bit.
void simplifyElementModule(llvm::Module &module);

/// Null if a kernel has no such type.
mlir::Type importType(mlir::MLIRContext *context, const llvm::Function &source,
                      std::optional<unsigned> argument);

/// Gives `function` the body of `source`. Branches become selections, so that
/// it can be inlined and vectorised. With a loop, it keeps its branches, and
/// gets `mc2.scalar`.
mlir::LogicalResult importBody(llvm::Function &source,
                               mlir::func::FuncOp function);

} // namespace mc2

#endif // MC2_COMPILER_ELEMENTS_ELEMENTIMPORT_H
