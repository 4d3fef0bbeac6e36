// The interface of the ordered ops, and the types of its answers.
#ifndef MC2_DIALECTS_MC2_ORDEREDOPINTERFACE_H
#define MC2_DIALECTS_MC2_ORDEREDOPINTERFACE_H

#include "mlir/IR/AffineMap.h"
#include "mlir/Interfaces/DestinationStyleOpInterface.h"

namespace mc2 {

/// Says how the loops of an op index one operand.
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

enum class LoopKind {
  /// It combines elements in an order that depends on where they lie.
  Reduction,
  /// It combines them in one ascending chain, which padding does not disturb.
  Chain,
  /// Neighbouring results share one of its elements, as heads share their keys.
  Group,
  /// Each row picks one of its elements, such as an expert's weights.
  Lookup,
};

/// The position in a loop has a part in the result.
struct IndexUse {
  unsigned loop;
  /// This says where the rank's part begins. It is null if that does not
  /// matter.
  mlir::Value offset;
};

struct Axis {
  mlir::Value value;
  int64_t position;
};

/// `left` equals `right`, or with `isTotal` the sum of `right` over the ranks.
struct SizeRelation {
  Axis left, right;
  bool isTotal = false;
};

/// Each asks for more than the one before.
enum class LayoutNeed {
  AnyStrides,
  ContiguousRows,
  /// The rows must also be evenly spaced, so that they make one matrix.
  Matrix,
};

enum class OperandKind {
  Data,
  /// It describes this rank's quantised weights.
  Scales,
  /// It says how many rows each expert has.
  Counts,
  /// It says which experts each token has chosen.
  Choices,
};

enum class ResultOnRanks { FollowsOperands, Same, Differs };

/// The trait of an op that works through each row in steps, which one thread
/// must take in their order.
template <typename Op>
struct WalksRows : mlir::OpTrait::TraitBase<Op, WalksRows> {};

/// Returns nothing if `op` is not ordered.
llvm::SmallVector<Access> getAccesses(mlir::Operation *op);

} // namespace mc2

#include "dialects/mc2/OrderedOpInterface.h.inc"

#endif // MC2_DIALECTS_MC2_ORDEREDOPINTERFACE_H
