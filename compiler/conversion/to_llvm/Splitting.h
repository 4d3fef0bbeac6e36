// Cuts the entry of a large kernel into functions that it calls in turn, since
// the time of LLVM's passes grows faster than the length of a function.
#ifndef MC2_COMPILER_CONVERSION_TO_LLVM_SPLITTING_H
#define MC2_COMPILER_CONVERSION_TO_LLVM_SPLITTING_H

#include "compiler/conversion/to_llvm/AbiBuilder.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mc2 {

/// `function` has one block, and its runtime ops have been lowered.
void splitIfLong(AbiBuilder &b, mlir::func::FuncOp function,
                 mlir::SymbolTable &symbols);

} // namespace mc2

#endif // MC2_COMPILER_CONVERSION_TO_LLVM_SPLITTING_H
