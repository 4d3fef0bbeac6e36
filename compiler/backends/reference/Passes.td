// The pass of the back end `reference`.
include "mlir/Pass/PassBase.td"

def ReferenceCodegenPass : Pass<"mc2-reference-codegen", "::mlir::ModuleOp"> {
  let summary = "Turn the kernel ops into plain scalar loops";
  let description = [{
    Each element of a result is computed on its own, as the numerics contract
    reads. Schedules are ignored.
  }];
  let dependentDialects = [
    "::mc2::rt::RTDialect", "::mlir::arith::ArithDialect",
    "::mlir::LLVM::LLVMDialect", "::mlir::math::MathDialect",
    "::mlir::memref::MemRefDialect", "::mlir::scf::SCFDialect",
    "::mlir::vector::VectorDialect"
  ];
}
