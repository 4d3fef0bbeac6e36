#include "compiler/conversion/to_ordered/Ordering.h"
#include "dialects/mc2/AttributeNames.h"

#include "mlir/IR/IRMapping.h"

using namespace mlir;

namespace mc2 {

// Upstream's inliner canonicalises, which would fold `math` ops with the host's
// libm and drop collectives.

static void inlineCall(func::CallOp call, func::FuncOp callee) {
  OpBuilder b(call);
  IRMapping values;
  values.map(callee.getArguments(), call.getOperands());
  for (Operation &op : callee.front().without_terminator()) {
    Operation *copy = b.clone(op, values);
    copy->walk([&](Operation *inner) {
      inner->setLoc(CallSiteLoc::get(inner->getLoc(), call.getLoc()));
    });
    if (call->hasAttr(attr::meant))
      copy->setAttr(attr::meant, b.getUnitAttr());
  }
  for (auto [result, returned] : llvm::zip_equal(
           call.getResults(), callee.front().getTerminator()->getOperands()))
    result.replaceAllUsesWith(values.lookup(returned));
  call.erase();
}

/// `callers` are the functions that wait for this one.
static LogicalResult inlineCallsIn(func::FuncOp function, SymbolTable &symbols,
                                   SetVector<Operation *> &callers) {
  callers.insert(function);
  WalkResult result = function.walk([&](func::CallOp call) -> WalkResult {
    auto callee = symbols.lookup<func::FuncOp>(call.getCallee());
    if (callee && callee->hasAttr(attr::scalar))
      return WalkResult::advance();
    if (!callee || !callee.getBody().hasOneBlock())
      return call.emitOpError()
             << "needs the body of @" << call.getCallee() << ", as one block";
    if (callers.contains(callee))
      return call.emitOpError() << "makes @" << call.getCallee()
                                << " recursive, which a kernel cannot be";
    if (failed(inlineCallsIn(callee, symbols, callers)))
      return WalkResult::interrupt();
    inlineCall(call, callee);
    return WalkResult::advance();
  });
  callers.pop_back();
  return failure(result.wasInterrupted());
}

LogicalResult inlineCalls(ModuleOp module) {
  // The target stage adds functions of its own.
  if (module->hasAttr(attr::target))
    return success();
  SymbolTable symbols(module);
  SetVector<Operation *> callers;
  auto functions = llvm::to_vector(module.getOps<func::FuncOp>());
  for (func::FuncOp function : functions)
    if (function.isPublic() &&
        failed(inlineCallsIn(function, symbols, callers)))
      return failure();
  for (func::FuncOp function : functions)
    if (function.isPublic() && isKernelOnTensors(function) &&
        !function.getBody().hasOneBlock())
      return function.emitError() << "a kernel has one block, but this has "
                                  << function.getBody().getBlocks().size();
  for (func::FuncOp function : functions)
    if (!function.isPublic() && !function->hasAttr(attr::scalar))
      function.erase();
  return success();
}

} // namespace mc2
