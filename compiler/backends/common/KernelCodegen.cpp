#include "compiler/backends/common/KernelCodegen.h"

#include "compiler/backends/common/Regions.h"
#include "compiler/support/Checkpoint.h"
#include "dialects/mc2/AttributeNames.h"
#include "dialects/mc2/ScalarOps.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

using namespace mlir;

namespace mc2 {

static LogicalResult verifyScalarCode(Operation *kernel) {
  WalkResult result = kernel->walk([](Region *region) -> WalkResult {
    return isa<kernel::RowsOp>(region->getParentOp())
               ? success()
               : verifyElementwise(*region);
  });
  return failure(result.wasInterrupted());
}

LogicalResult replaceKernels(ModuleOp module, StringRef backend,
                             KernelGenerator generate) {
  SmallVector<Operation *> kernels;
  WalkResult found =
      module.walk<WalkOrder::PreOrder>([&](Operation *op) -> WalkResult {
        if (isa<OrderedOpInterface>(op))
          return op->emitOpError("is in no kernel; run mc2-form-kernels first");
        if (!isa_and_nonnull<kernel::KDialect>(op->getDialect()))
          return WalkResult::advance();
        kernels.push_back(op);
        return succeeded(verifyScalarCode(op)) ? WalkResult::skip()
                                               : WalkResult::interrupt();
      });
  if (found.wasInterrupted())
    return failure();

  SymbolTable symbols(module);
  for (auto function : module.getOps<func::FuncOp>()) {
    if (!function->removeAttr(attr::scalar))
      continue;
    if (failed(verifyElementwise(function.getBody())))
      return failure();
    KernelEmitter b(function, symbols);
    lowerScalarFunction(b, function);
  }
  for (Operation *op : kernels) {
    if (stopsAtCheckpoint())
      return failure();
    if (!generate(op, symbols))
      return op->emitOpError()
             << "has no code in the back end '" << backend << "'";
    op->erase();
  }
  return success();
}

void copyElements(KernelEmitter &b, Pointer from, Pointer to, Index count) {
  Value bytes = arith::IndexCastOp::create(
      b, b.getI64Type(), (count * from.getElementBytes()).get(b));
  LLVM::MemcpyOp::create(b, to.get(), from.get(), bytes, /*isVolatile=*/false);
}

void emitCopy(KernelEmitter &b, kernel::CopyOp op) {
  Strided source = b.inspect(op.getSource());
  Rows destination = b.inspect(op.getOut()).rows();
  b.loop(source.sizes[0], [&](Index row) {
    copyElements(b, source.rows()[row], destination[row], source.sizes[1]);
  });
}

} // namespace mc2
