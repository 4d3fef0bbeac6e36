// The passes of the back end `cpu`.
include "mlir/Pass/PassBase.td"

defvar TargetOption = Option<"target", "target", "std::string", "",
                             "One of this back end's targets in abi/Targets.h">;

def CpuSchedulePass : Pass<"mc2-cpu-schedule", "::mlir::ModuleOp"> {
  let summary = "Give each kernel op its schedule for one CPU target";
  let description = [{
    A schedule of `mc2cpu` that is already there is kept, and checked.
  }];
  let options = [TargetOption];
  let dependentDialects = ["::mc2::cpu::CpuDialect"];
}

def CpuCodegenPass : Pass<"mc2-cpu-codegen", "::mlir::ModuleOp"> {
  let summary = "Pack, tile, vectorise and thread the kernel ops by their schedules";
  let description = [{
    Vector lanes run across columns, so each element keeps the order of its
    reduction. Also adds a function that packs each `mc2.packable` argument.
  }];
  let options = [TargetOption];
  let dependentDialects = [
    "::mc2::rt::RTDialect", "::mlir::arith::ArithDialect",
    "::mlir::LLVM::LLVMDialect", "::mlir::math::MathDialect",
    "::mlir::memref::MemRefDialect", "::mlir::scf::SCFDialect",
    "::mlir::vector::VectorDialect", "::mlir::x86vector::X86VectorDialect"
  ];
}
