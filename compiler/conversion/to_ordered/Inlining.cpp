#include "compiler/conversion/to_ordered/Ordering.h"
#include "compiler/conversion/to_ordered/Preparation.h"
#include "dialects/mc2/AttributeNames.h"

#include "mlir/IR/IRMapping.h"

using namespace mlir;

namespace mc2 {

int64_t countOps(Operation *root) {
  int64_t count = 0;
  root->walk([&](Operation *) { ++count; });
  return count;
}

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
                                   SetVector<Operation *> &callers,
                                   int64_t &ops) {
  constexpr size_t maxDepth = 256;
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
    if (callers.size() > maxDepth)
      return call.emitOpError()
             << "is nested in more than " << maxDepth << " calls";
    if (failed(inlineCallsIn(callee, symbols, callers, ops)))
      return WalkResult::interrupt();
    ops += countOps(callee);
    if (ops > maxOps)
      return call.emitOpError()
             << "is inlined, which makes more than " << maxOps << " ops";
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
  int64_t ops = countOps(module);
  if (ops > maxOps)
    return module.emitError()
           << "the source has " << ops << " ops, but the limit is " << maxOps;
  SymbolTable symbols(module);
  SetVector<Operation *> callers;
  auto functions = llvm::to_vector(module.getOps<func::FuncOp>());
  for (func::FuncOp function : functions)
    if (function.isPublic() &&
        failed(inlineCallsIn(function, symbols, callers, ops)))
      return failure();
  for (func::FuncOp function : functions)
    if (function.isPublic() && isKernelOnTensors(function) &&
        !function.getBody().hasOneBlock())
      return function.emitError() << "a kernel has one block, but this has "
                                  << function.getBody().getBlocks().size();
  for (func::FuncOp function : functions)
    if (!function.isPublic() && !function->hasAttr(attr::scalar))
      function.erase();
  // Exporters declare a seed whether or not anything is random.
  for (Operation &op : llvm::make_early_inc_range(module.getOps()))
    if (op.getName().getStringRef() == "ml_program.global" &&
        SymbolTable::symbolKnownUseEmpty(&op, module))
      op.erase();
  return success();
}

} // namespace mc2
