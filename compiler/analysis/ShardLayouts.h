// Says where a rank's part lies in a dimension that reshapes have made. Merging
// 10 x (K / ranks) gives each rank ten runs of the whole, and (K / ranks) x 10
// gives it one.
#ifndef MC2_COMPILER_ANALYSIS_SHARDLAYOUTS_H
#define MC2_COMPILER_ANALYSIS_SHARDLAYOUTS_H

#include "compiler/analysis/Roles.h"

#include <set>

namespace mc2 {

/// Gives each sharded class of sizes one number of runs, and checks each
/// reshape against those.
class ShardLayouts {
public:
  ShardLayouts(mlir::func::FuncOp function, const SizeAnalysis &sizes,
               const Roles &roles);

  /// Whether `op` reshapes so that an element's place in the whole tensor
  /// follows the number of ranks.
  bool mixesRanks(mlir::Operation *op) const { return mixing.contains(op); }
  /// Whether the ranks' parts, one after the other, are the whole dimension.
  bool isOneRun(mlir::Value tensor, int64_t axis) const;

private:
  /// A constant times classes of dynamic sizes.
  struct Count {
    int64_t constant = 1;
    std::multiset<unsigned> dynamic;
    bool operator==(const Count &) const = default;
    Count times(Count other) const;
    std::optional<Count> dividedBy(const Count &other) const;
  };

  /// In one group of a reshape, `whole` has `before` times the runs of `part`.
  struct Relation {
    mlir::Operation *op;
    unsigned whole, part;
    Count before;
  };

  unsigned dimensionOf(mlir::Value tensor, int64_t axis) const;
  void relate(mlir::Operation *op, const Regrouping &regrouping, int64_t group);
  void propagate();

  const SizeAnalysis &sizes;
  const Roles &roles;
  llvm::IntEqClasses same;
  llvm::SmallVector<Relation, 0> relations;
  llvm::DenseMap<unsigned, Count> runs;
  llvm::DenseSet<mlir::Operation *> mixing;
};

} // namespace mc2

#endif // MC2_COMPILER_ANALYSIS_SHARDLAYOUTS_H
