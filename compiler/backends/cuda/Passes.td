// The passes of the back end `cuda`.
include "mlir/Pass/PassBase.td"

def CudaSchedulePass : Pass<"mc2-cuda-schedule", "::mlir::ModuleOp"> {
  let summary = "Give each kernel op its schedule for a GPU";
  let description = "A schedule of `mc2cuda` that is already there is kept.";
  let dependentDialects = ["::mc2::cuda::CudaDialect"];
}

def CudaCodegenPass : Pass<"mc2-cuda-codegen", "::mlir::ModuleOp"> {
  let summary = "Turn the kernel ops into launches on a GPU";
  let description = [{
    Each op becomes one or more `gpu.launch`, and the code on the host that picks
    among them. Buffers are the GPU's from here on, so the host downloads the
    elements that it reads, and uploads plans and constants.
  }];
  let dependentDialects = [
    "::mc2::rt::RTDialect", "::mlir::arith::ArithDialect",
    "::mlir::gpu::GPUDialect", "::mlir::LLVM::LLVMDialect",
    "::mlir::math::MathDialect", "::mlir::memref::MemRefDialect",
    "::mlir::NVVM::NVVMDialect",
    "::mlir::scf::SCFDialect", "::mlir::vector::VectorDialect"
  ];
}

def CudaOutlinePass : Pass<"mc2-cuda-outline", "::mlir::ModuleOp"> {
  let summary = "Move each launch's body into a `gpu.module` of its own";
  let description = [{
    The host computes what is the same for all threads, and passes it in words
    of eight bytes. Equal kernels share a module. The driver then compiles only
    those kernels that a program launches.
  }];
  let dependentDialects = [
    "::mc2::rt::RTDialect", "::mlir::arith::ArithDialect",
    "::mlir::gpu::GPUDialect", "::mlir::LLVM::LLVMDialect",
    "::mlir::scf::SCFDialect"
  ];
}

def CudaToPtxPass : Pass<"mc2-cuda-to-ptx", "::mlir::ModuleOp"> {
  let summary = "Replace each `gpu.module` by its PTX, as a string";
  let description = [{
    The code goes through `nvvm` to PTX for sm_80, which drivers compile for any
    later card. An instruction that leaves a bit to the card is refused: `.ftz`,
    `.approx`, arithmetic without `.rn`, and calls out of the module.
  }];
  let dependentDialects = [
    "::mlir::cf::ControlFlowDialect", "::mlir::LLVM::LLVMDialect",
    "::mlir::NVVM::NVVMDialect"
  ];
}
