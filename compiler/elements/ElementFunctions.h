// Gives the functions that a source only declares their bodies from C or C++.
#ifndef MC2_COMPILER_ELEMENTS_ELEMENTFUNCTIONS_H
#define MC2_COMPILER_ELEMENTS_ELEMENTFUNCTIONS_H

#include "mlir/IR/BuiltinOps.h"

namespace mc2 {

/// `bitcodes` are those of compileElementSource. A declaration may take
/// tensors, and then applies the function to each element; and 16-bit floats,
/// which are widened on the way in and rounded on the way out.
mlir::LogicalResult
defineElementFunctions(mlir::ModuleOp module,
                       llvm::ArrayRef<std::string> bitcodes);

} // namespace mc2

#endif // MC2_COMPILER_ELEMENTS_ELEMENTFUNCTIONS_H
