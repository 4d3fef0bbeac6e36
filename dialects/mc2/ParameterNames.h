// What callers know of a kernel's tensors: their names, and which they may
// pack.
#ifndef MC2_DIALECTS_MC2_PARAMETERNAMES_H
#define MC2_DIALECTS_MC2_PARAMETERNAMES_H

#include "dialects/mc2/AttributeNames.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mc2 {

inline std::string getArgumentName(mlir::func::FuncOp function,
                                   unsigned index) {
  if (auto name =
          function.getArgAttrOfType<mlir::StringAttr>(index, attr::name))
    return name.str();
  return "arg" + std::to_string(index);
}

inline std::string getResultName(mlir::func::FuncOp function, unsigned index) {
  if (auto name =
          function.getResultAttrOfType<mlir::StringAttr>(index, attr::name))
    return name.str();
  return index == 0 ? "y" : "y" + std::to_string(index);
}

inline bool isPackable(mlir::Value weights) {
  auto argument = llvm::dyn_cast<mlir::BlockArgument>(weights);
  auto function = llvm::dyn_cast_or_null<mlir::func::FuncOp>(
      argument ? argument.getOwner()->getParentOp() : nullptr);
  return function &&
         function.getArgAttr(argument.getArgNumber(), attr::packable);
}

} // namespace mc2

#endif // MC2_DIALECTS_MC2_PARAMETERNAMES_H
