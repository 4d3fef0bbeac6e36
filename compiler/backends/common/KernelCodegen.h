// The frame of a pass that turns kernel ops into loops.
#ifndef MC2_COMPILER_BACKENDS_COMMON_KERNELCODEGEN_H
#define MC2_COMPILER_BACKENDS_COMMON_KERNELCODEGEN_H

#include "compiler/builder/KernelEmitter.h"
#include "dialects/mc2k/Ops.h"

#include "mlir/IR/BuiltinOps.h"

namespace mc2 {

/// Gives `schedule` to the op, unless that has one of the same dialect. A
/// schedule of another back end says nothing about this one.
template <typename Op>
void offerScheduleTo(Op op, mlir::Attribute schedule) {
  if (!op.getSchedule() ||
      &op.getScheduleAttr().getDialect() != &schedule.getDialect())
    op.setScheduleAttr(schedule);
}

/// The same for each op of one kind.
template <typename Op>
void offerSchedule(mlir::ModuleOp module, mlir::Attribute schedule) {
  module.walk([&](Op op) { offerScheduleTo(op, schedule); });
}

/// Emits an op's code before the op, or returns false if there is none for it.
using KernelGenerator =
    llvm::function_ref<bool(mlir::Operation *, mlir::SymbolTable &)>;

/// Replaces each kernel op by what `generate` emits. An op that `backend` lacks
/// is refused by name.
mlir::LogicalResult replaceKernels(mlir::ModuleOp module,
                                   llvm::StringRef backend,
                                   KernelGenerator generate);

/// These copy in code that runs on the host.
void copyElements(KernelEmitter &b, Pointer from, Pointer to, Index count);
void emitCopy(KernelEmitter &b, kernel::CopyOp op);

} // namespace mc2

#endif // MC2_COMPILER_BACKENDS_COMMON_KERNELCODEGEN_H
