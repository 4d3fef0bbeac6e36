// Makes sure at run time that no op is handed operands that do not fit.
#ifndef MC2_COMPILER_TRANSFORMS_SIZECHECKS_H
#define MC2_COMPILER_TRANSFORMS_SIZECHECKS_H

#include "compiler/analysis/SizeAnalysis.h"

namespace mc2 {

/// No tensor has more elements.
inline constexpr int64_t maxSize = int64_t{1} << 48;

/// An argument or a result.
struct Boundary {
  std::string name;
  /// As the analysis knows it, and the caller's memory.
  mlir::Value tensor, buffer;
};

/// Takes every size in a class from one source: a buffer that the runtime
/// checks, if there is one. Collectives check what they are given. Sizes that
/// the function computes, slices and indices get an `mc2.require`.
mlir::LogicalResult checkSizes(mlir::func::FuncOp function,
                               const SizeAnalysis &sizes,
                               llvm::ArrayRef<Boundary> boundaries);

} // namespace mc2

#endif // MC2_COMPILER_TRANSFORMS_SIZECHECKS_H
