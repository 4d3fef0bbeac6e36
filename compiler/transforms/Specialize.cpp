#include "compiler/transforms/Specialize.h"

#include "compiler/analysis/Roles.h"
#include "compiler/conversion/to_ordered/Ordering.h"
#include "dialects/mc2/ParameterNames.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;

namespace mc2 {

static LogicalResult specialize(func::FuncOp function, BlockArgument named,
                                const FixedShape &shape) {
  auto refuse = [&] {
    return emitError(named.getLoc()) << "--shape " << shape.argument << ": ";
  };
  auto type = dyn_cast<RankedTensorType>(named.getType());
  auto given = llvm::map_to_vector(shape.sizes, [](int64_t size) {
    return size < 0 ? ShapedType::kDynamic : size;
  });
  if (!type || failed(verifyCompatibleShape(type.getShape(), given)))
    return refuse() << "it does not fit " << named.getType();
  std::optional<SizeAnalysis> sizes = SizeAnalysis::run(function);
  if (!sizes)
    return failure();
  Roles roles(function, *sizes);
  DenseMap<unsigned, int64_t> fixed;
  for (int64_t axis = 0; axis < type.getRank(); ++axis) {
    int64_t size = given[axis];
    if (ShapedType::isDynamic(size) || !type.isDynamicDim(axis))
      continue;
    if (roles.of(named, axis).isTokens())
      return refuse() << "dimension " << axis
                      << " counts tokens, and stays open so that no new batch "
                         "needs compiling; write ?";
    if (int64_t first = fixed.try_emplace(sizes->dimensionOf(named, axis), size)
                            .first->second;
        first != size)
      return refuse() << "the sizes " << first << " and " << size
                      << " must be equal";
  }

  auto b = OpBuilder::atBlockBegin(&function.front());
  for (Value argument : function.getArguments()) {
    auto open = dyn_cast<RankedTensorType>(argument.getType());
    if (!open)
      continue;
    SmallVector<int64_t> own(open.getShape());
    for (int64_t axis = 0; axis < open.getRank(); ++axis)
      own[axis] =
          fixed.lookup_or(sizes->dimensionOf(argument, axis), own[axis]);
    if (failed(verifyCompatibleShape(open.getShape(), own)))
      return refuse() << "it does not fit " << open;
    if (open.clone(own) == open)
      continue;
    argument.setType(open.clone(own));
    auto cast = tensor::CastOp::create(b, argument.getLoc(), open, argument);
    argument.replaceUsesWithIf(cast, [&](OpOperand &use) {
      return use.getOwner() != cast && !isa<tensor::DimOp>(use.getOwner());
    });
  }
  function.setType(b.getFunctionType(function.front().getArgumentTypes(),
                                     function.getResultTypes()));
  return success();
}

LogicalResult specialize(ModuleOp module, const FixedShape &shape) {
  bool isFound = false;
  for (auto function : module.getOps<func::FuncOp>())
    for (BlockArgument argument : function.getArguments()) {
      if (!isKernelOnTensors(function) ||
          getArgumentName(function, argument.getArgNumber()) != shape.argument)
        continue;
      isFound = true;
      if (failed(specialize(function, argument, shape)))
        return failure();
    }
  if (!isFound)
    return module.emitError()
           << "--shape " << shape.argument << ": no op has such an argument";
  return success();
}

} // namespace mc2
