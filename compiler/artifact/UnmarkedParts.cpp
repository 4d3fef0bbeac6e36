#include "compiler/artifact/UnmarkedParts.h"

#include "abi/ManifestKeys.h"
#include "compiler/conversion/to_ordered/Ordering.h"
#include "dialects/mc2/Ops.h"
#include "dialects/mc2/ParameterNames.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;

namespace mc2 {

/// Whether the user's results differ between ranks if the elements of `use` do.
static bool passesOn(OpOperand &use) {
  Operation *user = use.getOwner();
  if (isa<tensor::DimOp, AllGatherIntoOp>(user))
    return false;
  // Our ops take only the shape from their destination.
  if (auto op = dyn_cast<DestinationStyleOpInterface>(user);
      op && isa<MC2Dialect>(user->getDialect()) && op.isDpsInit(&use))
    return false;
  auto reduction = dyn_cast<ReduceOp>(user);
  return !reduction || reduction.getCollective() != Collective::AllReduce ||
         use.getOperandNumber() >= reduction.getInputs().size();
}

static SetVector<Value> findDependents(BlockArgument argument) {
  SetVector<Value> found;
  found.insert(argument);
  for (size_t next = 0; next < found.size(); ++next)
    for (OpOperand &use : found[next].getUses())
      if (passesOn(use))
        found.insert_range(argument.getOwner()
                               ->findAncestorOpInBlock(*use.getOwner())
                               ->getResults());
  return found;
}

UnmarkedParts::UnmarkedParts(ModuleOp module) {
  Builder b(module.getContext());
  for (auto function : module.getOps<func::FuncOp>()) {
    if (!function.getBody().hasOneBlock() || !isKernelOnTensors(function))
      continue;
    std::map<std::string, SmallVector<Attribute>> sources;
    for (BlockArgument argument : function.getArguments()) {
      if (!function.getArgAttr(argument.getArgNumber(), attr::shard))
        continue;
      SetVector<Value> dependents = findDependents(argument);
      for (auto [index, result] :
           llvm::enumerate(function.front().back().getOperands()))
        if (dependents.contains(result) &&
            !function.getResultAttr(index, attr::shard))
          sources[getResultName(function, index)].push_back(b.getStringAttr(
              getArgumentName(function, argument.getArgNumber())));
    }
    NamedAttrList results;
    for (const auto &[result, arguments] : sources)
      results.set(b.getStringAttr(result), b.getArrayAttr(arguments));
    if (!results.empty())
      byOp[function.getName()] = b.getDictionaryAttr(results);
  }
}

void UnmarkedParts::addToManifests(ModuleOp module) const {
  for (auto function : module.getOps<func::FuncOp>()) {
    auto kernel = function->getAttrOfType<DictionaryAttr>(attr::kernel);
    DictionaryAttr results = byOp.lookup(function.getName());
    if (!kernel || !results)
      continue;
    NamedAttrList fields(kernel);
    fields.set(key::unmarkedParts, results);
    function->setAttr(attr::kernel, fields.getDictionary(module.getContext()));
  }
}

} // namespace mc2
