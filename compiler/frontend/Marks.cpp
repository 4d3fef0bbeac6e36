#include "compiler/frontend/Marks.h"

#include "dialects/mc2/ParameterNames.h"

#include "mlir/IR/Builders.h"
#include "mlir/IR/BuiltinOps.h"
#include "llvm/ADT/StringExtras.h"

using namespace mlir;

namespace mc2 {

LogicalResult applyMark(ModuleOp module, const Mark &mark) {
  auto refuse = [&](Location location) {
    return emitError(location)
           << "--" << mark.role << " " << mark.argument << ": ";
  };
  Builder b(module.getContext());
  Attribute axes = mark.axes.size() == 1
                       ? Attribute(b.getI64IntegerAttr(mark.axes.front()))
                       : b.getI64ArrayAttr(mark.axes);
  SetVector<StringAttr> names;
  for (auto function : module.getOps<func::FuncOp>()) {
    if (!function.isPublic() || function.isExternal())
      continue;
    for (BlockArgument argument : function.getArguments()) {
      auto type = dyn_cast<RankedTensorType>(argument.getType());
      std::string name = getArgumentName(function, argument.getArgNumber());
      if (!type)
        continue;
      names.insert(b.getStringAttr(name));
      if (name != mark.argument)
        continue;
      for (int64_t axis : mark.axes)
        if (axis >= type.getRank())
          return refuse(argument.getLoc())
                 << type << " has no dimension " << axis;
      function.setArgAttr(argument.getArgNumber(), "mc2." + mark.role, axes);
    }
  }
  if (names.contains(b.getStringAttr(mark.argument)))
    return success();
  return refuse(module.getLoc())
         << "no op has such a tensor; there are "
         << llvm::join(
                llvm::map_range(names,
                                [](StringAttr each) { return each.strref(); }),
                ", ");
}

} // namespace mc2
