// Marks dimensions for a source that cannot be edited, such as an exporter's.
#ifndef MC2_COMPILER_FRONTEND_MARKS_H
#define MC2_COMPILER_FRONTEND_MARKS_H

#include "llvm/Support/LogicalResult.h"

#include <string>
#include <vector>

namespace mlir {
class ModuleOp;
} // namespace mlir

namespace mc2 {

struct Mark {
  /// This is "batch", "sequence" or "shard".
  std::string role;
  std::string argument;
  std::vector<int64_t> axes;
};

/// Sets the attribute of that role on the argument, in each op that has it.
llvm::LogicalResult applyMark(mlir::ModuleOp module, const Mark &mark);

} // namespace mc2

#endif // MC2_COMPILER_FRONTEND_MARKS_H
