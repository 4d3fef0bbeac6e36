#include "compiler/backends/reference/ReferenceBackend.h"

#include "compiler/backends/common/Cache.h"
#include "compiler/backends/common/KernelCodegen.h"
#include "compiler/backends/reference/Kernels.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/Pass/Pass.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace mc2::reference {

#define GEN_PASS_DECL
#define GEN_PASS_DEF_REFERENCECODEGENPASS
#define GEN_PASS_REGISTRATION
#include "compiler/backends/reference/Passes.h.inc"

static bool generate(Operation *op, SymbolTable &symbols) {
  KernelEmitter b(op, symbols);
  return TypeSwitch<Operation *, bool>(op)
      .Case<kernel::MatmulOp, kernel::JoinOp, kernel::DequantizeOp,
            kernel::BlockMatmulOp, kernel::RowsOp, kernel::AttentionOp,
            kernel::SampleOp>([&](auto known) {
        emit(b, known);
        return true;
      })
      .Case([&](kernel::CopyOp copy) {
        emitCopy(b, copy);
        return true;
      })
      .Case([&](kernel::WriteCacheOp write) {
        emitWriteCache(b, write);
        return true;
      })
      .Default(false);
}

namespace {

struct ReferenceCodegen : impl::ReferenceCodegenPassBase<ReferenceCodegen> {
  void runOnOperation() override {
    if (failed(replaceKernels(getOperation(), "reference", generate)))
      signalPassFailure();
  }
};

struct ReferenceBackend final : TargetBackend {
  void registerPasses() const override { registerReferencePasses(); }
  void buildCodegenPipeline(OpPassManager &passes,
                            const Target &) const override {
    passes.addPass(createReferenceCodegenPass());
  }
  bool convertsF16(const Target &) const override { return false; }
};

} // namespace

const TargetBackend &getBackend() {
  static const TargetBackend &backend = *new ReferenceBackend;
  return backend;
}

} // namespace mc2::reference
