// The proof that a token's result depends on nothing but the token.
#ifndef MC2_COMPILER_ANALYSIS_INVARIANCE_H
#define MC2_COMPILER_ANALYSIS_INVARIANCE_H

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mc2 {

struct Proof {
  /// For "batch", "sequence" and "shard", the dimensions of each tensor that
  /// were taken as such. If it is empty, there was nothing to prove.
  mlir::DictionaryAttr covers;
  bool hasExceptions;
};

/// Reports an error for each op of an ordered function that stands in the way.
/// Objections whose text holds `ignored` count as exceptions.
std::optional<Proof> proveInvariance(mlir::func::FuncOp function,
                                     llvm::StringRef ignored = "");

/// Whether the stages after mc2-batch-invariance know `op`, outside of a body.
bool isOrderedOp(mlir::Operation *op);

} // namespace mc2

#endif // MC2_COMPILER_ANALYSIS_INVARIANCE_H
