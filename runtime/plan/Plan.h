// Plans: the trees of the numerics contract, applied to sizes and splits that
// are known only at run time. A `leaf` is the most terms in a leaf of a
// halving, or MC2_TENSOR_CORE_ORDER.
#ifndef MC2_RUNTIME_PLAN_PLAN_H
#define MC2_RUNTIME_PLAN_PLAN_H

#include "abi/kernel_abi.h"

#include <optional>
#include <span>
#include <vector>

namespace mc2::runtime {

/// Steps on a stack of accumulators. Reusing one avoids allocation.
class Plan {
public:
  void clear();
  /// Pushes the chain over terms [begin, end), in steps of at most `maxStep`.
  void pushChain(int64_t begin, int64_t end, int64_t start,
                 int64_t maxStep = MC2_MAX_STEP);
  /// Combines the top two values.
  void merge();
  /// Pops the top value as the next partial result.
  void emit();

  mc2_plan view() const;

private:
  std::vector<mc2_step> steps;
  int64_t depth = 0;
  int64_t maxDepth = 0;
  int64_t outputs = 0;
};

/// Plans the tree over `terms` on one rank. The sum ends at level 0.
void planWhole(int64_t leaf, int64_t terms, Plan &plan);

/// For lower levels: one chain, which needs no stack.
void planChain(int64_t terms, Plan &plan);

/// One rank's run of the terms of a sum.
struct Shard {
  int64_t offset = 0, terms = 0, total = 0;
  bool operator==(const Shard &) const = default;
};

/// One rank's part in a tree whose terms are spread over ranks. A leaf belongs
/// to the rank that holds its last term.
struct SplitPlan {
  Plan handover, own, join;
  /// How many partial results each rank sends.
  std::vector<int64_t> partCounts;
  /// The rank whose accumulator this rank continues.
  std::optional<int> seedRank;
  /// The rank that continues this rank's.
  std::optional<int> handoverRank;
  /// Whether any boundary between ranks falls inside a leaf.
  bool cutsLeaf = false;
};

/// Rank r holds terms [bounds[r], bounds[r + 1]). Steps count terms from the
/// start of this rank's run. The order for tensor cores rejects a bound inside
/// a block.
void planSplit(int64_t leaf, std::span<const int64_t> bounds, int rank,
               SplitPlan &plan);

/// For lower levels: each rank sends one chain, whatever the split.
void planChainPerRank(std::span<const int64_t> bounds, int rank,
                      SplitPlan &plan);

/// Shard sizes that cut no leaf and need few partial results. The largest is at
/// most a quarter above the mean, unless there are too few leaves. With more
/// ranks than the order for tensor cores can have leaves, they share its
/// blocks.
std::vector<int64_t> splitOnTreeNodes(int64_t leaf, int64_t terms, int ranks);

} // namespace mc2::runtime

#endif // MC2_RUNTIME_PLAN_PLAN_H
