// Finds what a kernel's results assume to be equal on all ranks. The manifest
// lists it, and the runtime compares it on each call.
#ifndef MC2_COMPILER_ANALYSIS_REPLICATION_H
#define MC2_COMPILER_ANALYSIS_REPLICATION_H

#include "compiler/analysis/SizeAnalysis.h"

#include "llvm/ADT/BitVector.h"

namespace mc2 {

/// Marks as `mc2.replicated` the arguments that an op across ranks takes for
/// the whole layer's, such as its bias. It must run before fusion, which gives
/// such ops further operands that may well be a rank's own. Reports an
/// error for `mc2.per_rank` where it cannot hold.
mlir::LogicalResult markOperandsOfWholeLayers(mlir::func::FuncOp function);

struct Replication {
  /// By the number of the argument, and by the class of sizes.
  llvm::BitVector arguments, dimensions;

  /// `function` has only ordered ops.
  Replication(mlir::func::FuncOp function, const SizeAnalysis &sizes);
};

} // namespace mc2

#endif // MC2_COMPILER_ANALYSIS_REPLICATION_H
