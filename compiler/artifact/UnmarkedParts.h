// Finds results that are one rank's part, but are not marked mc2.shard.
#ifndef MC2_COMPILER_ARTIFACT_UNMARKEDPARTS_H
#define MC2_COMPILER_ARTIFACT_UNMARKEDPARTS_H

#include "mlir/IR/BuiltinOps.h"
#include "llvm/ADT/StringMap.h"

namespace mc2 {

/// Such a result follows from a sharded argument, with no all-reduce or
/// all-gather in between. A program may well want it, but mc2-run must not take
/// it for the whole. Sizes cannot show this, and values may happen to be equal.
class UnmarkedParts {
public:
  /// `module` is at the ordered stage.
  explicit UnmarkedParts(mlir::ModuleOp module);

  /// Adds them to the kernels' manifests, once those exist.
  void addToManifests(mlir::ModuleOp module) const;

private:
  /// For each op, the names of the sharded arguments by the result's name.
  llvm::StringMap<mlir::DictionaryAttr> byOp;
};

} // namespace mc2

#endif // MC2_COMPILER_ARTIFACT_UNMARKEDPARTS_H
