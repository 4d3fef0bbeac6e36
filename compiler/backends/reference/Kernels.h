// The reference's code for each kernel op. A scalar is a vector of one lane
// here, because that is what `Lanes` and `applyRegion` compute with.
#ifndef MC2_COMPILER_BACKENDS_REFERENCE_KERNELS_H
#define MC2_COMPILER_BACKENDS_REFERENCE_KERNELS_H

#include "abi/kernel_abi.h"
#include "compiler/backends/common/PlanReader.h"
#include "dialects/mc2k/Ops.h"

namespace mc2::reference {

void emit(KernelEmitter &b, kernel::MatmulOp op);
void emit(KernelEmitter &b, kernel::JoinOp op);
void emit(KernelEmitter &b, kernel::DequantizeOp op);
void emit(KernelEmitter &b, kernel::BlockMatmulOp op);
void emit(KernelEmitter &b, kernel::RowsOp op);
void emit(KernelEmitter &b, kernel::AttentionOp op);
void emit(KernelEmitter &b, kernel::SampleOp op);

/// Runs `body` on each task's number, with `bytes` of its thread's own scratch.
/// A task takes about `cost` instructions.
void forEachTask(KernelEmitter &b, Index tasks, Index cost, Index bytes,
                 llvm::function_ref<void(Index, Pointer)> body);

/// The bytes of the stack that a plan needs.
inline constexpr int64_t planStackBytes = MC2_MAX_LEVELS * sizeof(float);

/// A reduction of one element.
struct Sum {
  mlir::Value plan;
  mlir::TypedAttr init;
  /// Adds a term to the accumulator.
  llvm::function_ref<mlir::Value(Index, mlir::Value)> step;
  llvm::function_ref<mlir::Value(mlir::Value, mlir::Value)> combine;
  /// Loads the accumulator that another rank began. It may be null.
  llvm::function_ref<mlir::Value()> seed;
  /// Stores a partial result. It may be null.
  llvm::function_ref<void(Index, mlir::Value)> output;
};

/// Follows the plan, as `mc2_step` describes. Returns the bottom of the stack,
/// which for a whole tree is the sum.
mlir::Value runPlan(KernelEmitter &b, const Sum &sum, Pointer scratch);

} // namespace mc2::reference

#endif // MC2_COMPILER_BACKENDS_REFERENCE_KERNELS_H
