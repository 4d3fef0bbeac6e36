#include "abi/ManifestKeys.h"
#include "compiler/Passes.h"
#include "compiler/transforms/KernelSignature.h"
#include "dialects/mc2/AttributeNames.h"
#include "dialects/mc2rt/Ops.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/BuiltinOps.h"

using namespace mlir;

namespace mc2 {

#define GEN_PASS_DEF_RESTARTPASS
#include "compiler/Passes.h.inc"

static LogicalResult makeRestartable(func::FuncOp function) {
  auto *comm = llvm::find_if(function.getArguments(), [](Value argument) {
    return isa<CommType>(argument.getType());
  });
  if (!function.isPublic() || comm == function.args_end() ||
      !function.getOps<rt::AttemptOp>().empty())
    return success();
  auto kernel = function->getAttrOfType<DictionaryAttr>(attr::kernel);
  if (!kernel || function.getNumResults() != 0)
    return function.emitOpError("is on tensors; run mc2-bufferize first");
  if (!function.getBody().hasOneBlock())
    return function.emitOpError("has branches, and so cannot be restarted");

  if (worksInPlace(kernel)) {
    emitWarning(function.getLoc())
        << function.getName() << " overwrites an input, so it is not "
        << "restartable; #undef AICORE_EXCEPTION_RESTART in its source";
    return success();
  }

  Block &body = function.front();
  OpBuilder b(body.getTerminator());
  auto attempt = rt::AttemptOp::create(b, function.getLoc(), *comm);
  Block &inner = attempt.getRegion().emplaceBlock();
  inner.getOperations().splice(inner.end(), body.getOperations(), body.begin(),
                               attempt->getIterator());

  NamedAttrList fields(kernel);
  fields.set(key::restartable, b.getBoolAttr(true));
  function->setAttr(attr::kernel, fields.getDictionary(b.getContext()));
  return success();
}

namespace {

struct Restart : impl::RestartPassBase<Restart> {
  void runOnOperation() override {
    if (!getOperation()->hasAttr(attr::restart))
      return markAllAnalysesPreserved();
    for (auto function : getOperation().getOps<func::FuncOp>())
      if (failed(makeRestartable(function)))
        return signalPassFailure();
  }
};

} // namespace
} // namespace mc2
