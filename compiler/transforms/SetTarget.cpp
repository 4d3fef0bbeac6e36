#include "abi/Targets.h"
#include "compiler/Passes.h"
#include "dialects/mc2/AttributeNames.h"

#include "mlir/IR/BuiltinOps.h"

using namespace mlir;

namespace mc2 {

#define GEN_PASS_DEF_SETTARGETPASS
#include "compiler/Passes.h.inc"

static LogicalResult setTarget(ModuleOp module, StringRef name) {
  const Target *target = findTarget(name);
  if (!target)
    return module.emitError(describeUnknownTarget(name));
  name = target->name;
  if (auto earlier = module->getAttrOfType<StringAttr>(attr::target);
      earlier && earlier != name)
    return module.emitError() << "was generated for " << earlier.getValue()
                              << ", so it cannot be compiled for " << name;
  module->setAttr(attr::target, StringAttr::get(module.getContext(), name));
  return success();
}

namespace {

struct SetTarget : impl::SetTargetPassBase<SetTarget> {
  using Base::Base;

  void runOnOperation() override {
    if (failed(setTarget(getOperation(), target)))
      signalPassFailure();
  }
};

} // namespace

} // namespace mc2
