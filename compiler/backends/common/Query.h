// Which keys a query of attention sees, and what its masks add to a score.
#ifndef MC2_COMPILER_BACKENDS_COMMON_QUERY_H
#define MC2_COMPILER_BACKENDS_COMMON_QUERY_H

#include "compiler/builder/KernelEmitter.h"
#include "dialects/mc2k/Ops.h"

namespace mc2 {

/// One query of one head. A scalar is a vector of one lane here.
class Query {
public:
  /// `place` has its sequence, its head and its position.
  Query(KernelEmitter &b, kernel::AttentionOp op, llvm::ArrayRef<Index> place)
      : b(b), op(op), place(place) {}

  /// Returns how many keys are left by all but the masks and the window.
  Index countKeys();
  Index getWindowStart();
  /// Returns whether the masks and the window leave one of those keys.
  mlir::Value sees(Index key);
  /// Returns the score, given the product of the query and the key.
  Lanes score(Index key, const Lanes &product);

private:
  Index getPosition();
  Pointer elementOf(mlir::Value mask, Index key);

  KernelEmitter &b;
  kernel::AttentionOp op;
  llvm::SmallVector<Index, 3> place;
};

} // namespace mc2

#endif // MC2_COMPILER_BACKENDS_COMMON_QUERY_H
