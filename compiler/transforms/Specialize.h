// Fixes the sizes of a kernel's weights.
#ifndef MC2_COMPILER_TRANSFORMS_SPECIALIZE_H
#define MC2_COMPILER_TRANSFORMS_SPECIALIZE_H

#include "llvm/Support/LogicalResult.h"

#include <string>
#include <vector>

namespace mlir {
class ModuleOp;
} // namespace mlir

namespace mc2 {

struct FixedShape {
  std::string argument;
  /// Negative for a size that stays open.
  std::vector<int64_t> sizes;
};

/// In the ordered functions that have the argument, fixes its sizes and all
/// that are tied to them. Refuses to fix a batch or a sequence.
llvm::LogicalResult specialize(mlir::ModuleOp module, const FixedShape &shape);

} // namespace mc2

#endif // MC2_COMPILER_TRANSFORMS_SPECIALIZE_H
