// A kernel's program is its ops, in and around its loops and branches. The
// scalar code in the body of an op is no part of it.
#ifndef MC2_COMPILER_ANALYSIS_CONTROLFLOW_H
#define MC2_COMPILER_ANALYSIS_CONTROLFLOW_H

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

namespace mc2 {

inline bool isControlFlow(mlir::Operation *op) {
  return llvm::isa<mlir::scf::ForOp, mlir::scf::IfOp>(op);
}

bool isInProgram(mlir::Operation *op);

/// Returns the ops in the order of the text, so a loop comes before its ops.
llvm::SmallVector<mlir::Operation *> getProgram(mlir::func::FuncOp function);

template <typename Op>
llvm::SmallVector<Op> getProgramOps(mlir::func::FuncOp function) {
  llvm::SmallVector<Op> found;
  for (mlir::Operation *op : getProgram(function))
    if (auto wanted = llvm::dyn_cast<Op>(op))
      found.push_back(wanted);
  return found;
}

/// Returns null unless `value` is an argument of a function.
mlir::BlockArgument asFunctionArgument(mlir::Value value);

/// A value that a loop, a branch or a yield passes on as another.
struct Handover {
  mlir::Value from, to;
};
llvm::SmallVector<Handover> getHandovers(mlir::Operation *op);

/// Returns the loop in which `index` counts up from 0 in steps of 1, or null.
mlir::scf::ForOp getCountingLoop(mlir::OpFoldResult index);

/// Adds the values that `value` is computed from, unless it is an argument of
/// the function.
void addSources(mlir::Value value, llvm::SetVector<mlir::Value> &sources);

} // namespace mc2

#endif // MC2_COMPILER_ANALYSIS_CONTROLFLOW_H
