// The names that callers know a kernel's tensors by.
#ifndef MC2_COMPILER_SUPPORT_NAMES_H
#define MC2_COMPILER_SUPPORT_NAMES_H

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

} // namespace mc2

#endif // MC2_COMPILER_SUPPORT_NAMES_H
