// How an op's loops index its operands.
#ifndef MC2_DIALECTS_MC2_ACCESS_H
#define MC2_DIALECTS_MC2_ACCESS_H

#include "mlir/IR/AffineMap.h"
#include "mlir/IR/Value.h"

namespace mc2 {

/// Each result of `map` is a loop, or 0 for a dimension that follows none.
struct Access {
  mlir::Value value;
  mlir::AffineMap map;

  std::optional<unsigned> loopOf(unsigned axis) const {
    if (auto loop = llvm::dyn_cast<mlir::AffineDimExpr>(map.getResult(axis)))
      return loop.getPosition();
    return std::nullopt;
  }
  std::optional<unsigned> axisOf(unsigned loop) const {
    return map.getResultPosition(
        mlir::getAffineDimExpr(loop, map.getContext()));
  }
  unsigned rank() const { return map.getNumResults(); }
  bool endsWith(unsigned loop) const {
    return rank() != 0 && loopOf(rank() - 1) == loop;
  }
  bool operator==(const Access &) const = default;
};

/// The operands that `op` indexes by loops, a result's last. None if it is not
/// an op of that kind.
llvm::SmallVector<Access> getAccesses(mlir::Operation *op);

} // namespace mc2

#endif // MC2_DIALECTS_MC2_ACCESS_H
