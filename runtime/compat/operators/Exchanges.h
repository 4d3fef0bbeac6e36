// Moves tensors of any element type between ranks.
#ifndef MC2_RUNTIME_COMPAT_OPERATORS_EXCHANGES_H
#define MC2_RUNTIME_COMPAT_OPERATORS_EXCHANGES_H

#include "runtime/compat/operators/Call.h"

namespace mc2::cann {

/// The group's next exchange fails unless all ranks have said the same.
void agreeOn(Group group, const std::string &text);

/// Each rank's `size`.
Shape gatherSizes(Group group, int64_t size);

/// The largest that any rank has in each place. For a flag: whether any has it.
std::vector<int64_t> largest(Group group, const std::vector<int64_t> &values);

/// The sum of the ranks' floats.
Tensor allReduce(Group group, const Tensor &x);

/// All ranks' tensors, joined along the first dimension.
Tensor allGather(Group group, const Tensor &x);

/// This rank's share of the rows of a tensor.
Tensor ownRows(Group group, const Tensor &x);
int64_t ownShare(Group group, int64_t total);

/// This rank's share of the rows of every rank's matrix, side by side.
Tensor allToAll(Group group, const Tensor &x);

/// The counts of docs/guide/experts.md.
struct ExpertCounts {
  Tensor byExpert, bySource;
};
Tensor toExperts(Group group, const Tensor &rows, const ExpertCounts &counts);
Tensor fromExperts(Group group, const Tensor &rows, const ExpertCounts &counts);

int64_t sumOf(const Shape &counts);
/// Where each begins, if they lie one after the other.
Shape offsetsOf(const Shape &counts);

} // namespace mc2::cann

#endif // MC2_RUNTIME_COMPAT_OPERATORS_EXCHANGES_H
