// Where a dispatch sends each token, and a combine finds it again.
#ifndef MC2_RUNTIME_COMPAT_OPERATORS_ROUTING_H
#define MC2_RUNTIME_COMPAT_OPERATORS_ROUTING_H

#include "runtime/compat/operators/Call.h"

namespace mc2::cann {

/// A token's choices are its K experts, and then the shared ones. They are
/// numbered through the tokens.
struct Routes {
  /// The id of each choice; -1 if it is masked. Shared experts follow all
  /// others.
  Shape ids;
  /// The choices that travel, in the order of the places that they go to.
  Shape travelling;
  /// How many go to each place. Places are numbered through the ranks.
  Shape byPlace;
  /// For each choice that travels, how many before it go to its place.
  Shape positions;
};

/// The first ranks may hold copies of the shared experts. After the experts on
/// the other ranks come ids for those that are at home: of zeros, of copies and
/// of constants.
class Routing {
public:
  explicit Routing(Call &call);

  /// Reads the ids and the mask, and has the ranks compare their settings.
  Routes route() const;

  /// The weight of each choice: 1 for a shared expert, and 0 if it is masked.
  Tensor weigh(const Tensor &weights, const Routes &routes) const;

  int64_t tokens() const { return ids.size(0); }
  int64_t routedChoices() const { return ids.size(1); }
  int64_t choices() const { return routedChoices() + shared; }
  int64_t expertsOf(int64_t rank) const;
  int64_t ownExperts() const { return expertsOf(ep.rank); }

  /// `tp` has no communicator unless it has several ranks.
  Group ep, tp;
  int64_t experts, shared = 0;
  int64_t firstCopy, firstConstant, firstShared;

private:
  int64_t sharedRanks;
  Tensor ids, mask, elasticInfo;
};

/// Fails if the tensor says that ranks have left the group.
void requireAllRanks(const Tensor &elasticInfo, Group group);

/// In a group that shards the experts, each rank has its own rows first, and
/// then those of the ranks after it. This is where each rank's begin.
Shape ownFirstOffsets(Group tp, const Shape &counts);

} // namespace mc2::cann

#endif // MC2_RUNTIME_COMPAT_OPERATORS_ROUTING_H
