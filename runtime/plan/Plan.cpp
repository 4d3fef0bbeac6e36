#include "runtime/plan/Plan.h"

#include "runtime/support/Error.h"
#include "runtime/support/Sizes.h"

#include <algorithm>
#include <bit>
#include <fmt/format.h>

namespace mc2::runtime {

void Plan::clear() {
  steps.clear();
  depth = maxDepth = outputs = 0;
}

void Plan::pushChain(int64_t begin, int64_t end, int64_t start,
                     int64_t maxStep) {
  do {
    int64_t stop = std::min(end, begin + maxStep);
    steps.push_back({.begin = begin,
                     .end = stop,
                     .start = start,
                     .merges = 0,
                     .level = depth,
                     .output = -1});
    begin = stop;
    start = MC2_START_STACK;
  } while (begin < end);
  maxDepth = std::max(maxDepth, ++depth);
}

void Plan::merge() {
  ++steps.back().merges;
  --steps.back().level;
  --depth;
}

void Plan::emit() {
  steps.back().output = outputs++;
  --depth;
}

mc2_plan Plan::view() const {
  return {steps.data(), std::ssize(steps), maxDepth, outputs};
}

namespace {

/// The subtree over terms [lo, hi).
struct Node {
  int64_t leaf, lo, hi;
  int depth = 0;

  bool isForTensorCores() const { return leaf == MC2_TENSOR_CORE_ORDER; }
  bool isLeaf() const {
    if (!isForTensorCores())
      return hi - lo <= leaf;
    return depth == MC2_TENSOR_CORE_DEPTH || hi - lo <= MC2_TENSOR_CORE_BLOCK;
  }
  int64_t middle() const {
    int64_t block = isForTensorCores() ? MC2_TENSOR_CORE_BLOCK : 1;
    return lo + ceilDiv(ceilDiv(hi - lo, block), 2) * block;
  }
  Node left() const { return {leaf, lo, middle(), depth + 1}; }
  Node right() const { return {leaf, middle(), hi, depth + 1}; }

  Node leafAt(int64_t term) const {
    if (isLeaf())
      return *this;
    return (term < middle() ? left() : right()).leafAt(term);
  }
};

} // namespace

/// Pushes terms [first, end) of a leaf, for a rank whose run starts at `first`.
static void pushHeldChain(Node leaf, int64_t first, int64_t end, Plan &plan) {
  plan.pushChain(std::max(leaf.lo, first) - first, end - first,
                 leaf.lo < first ? MC2_START_SEED : MC2_START_FRESH,
                 leaf.isForTensorCores() ? end : int64_t{MC2_MAX_STEP});
}

static void pushSubtree(Node node, int64_t first, Plan &plan) {
  if (node.isLeaf()) {
    pushHeldChain(node, first, node.hi, plan);
    return;
  }
  pushSubtree(node.left(), first, plan);
  pushSubtree(node.right(), first, plan);
  plan.merge();
}

void planWhole(int64_t leaf, int64_t terms, Plan &plan) {
  plan.clear();
  pushSubtree({leaf, 0, terms}, 0, plan);
}

void planChain(int64_t terms, Plan &plan) {
  plan.clear();
  plan.pushChain(0, terms, MC2_START_FRESH);
}

static void reset(SplitPlan &plan, size_t ranks) {
  plan.handover.clear();
  plan.own.clear();
  plan.join.clear();
  plan.partCounts.assign(ranks, 0);
  plan.seedRank = plan.handoverRank = std::nullopt;
  plan.cutsLeaf = false;
}

/// The rank that holds the term before `end`; rank 0 if there is none.
static int rankEnding(std::span<const int64_t> bounds, int64_t end) {
  std::span<const int64_t> ends = bounds.subspan(1);
  return static_cast<int>(std::ranges::lower_bound(ends, end) - ends.begin());
}

static void planParts(Node node, std::span<const int64_t> bounds, int rank,
                      SplitPlan &plan) {
  int owner = rankEnding(bounds, node.hi);
  if (rankEnding(bounds, node.leafAt(node.lo).hi) != owner) {
    planParts(node.left(), bounds, rank, plan);
    planParts(node.right(), bounds, rank, plan);
    plan.join.merge();
    return;
  }
  int64_t part = plan.join.view().step_count;
  plan.join.pushChain(part, part + 1, MC2_START_FRESH);
  ++plan.partCounts[owner];
  if (owner == rank) {
    pushSubtree(node, bounds[rank], plan.own);
    plan.own.emit();
  }
}

/// An accumulator can pass to another rank only between the steps of a tensor
/// core, and kernels work in whole blocks of those.
static void requireWholeBlocks(std::span<const int64_t> bounds) {
  std::vector<int64_t> shards;
  for (size_t rank = 0; rank + 1 < bounds.size(); ++rank) {
    int64_t end = bounds[rank + 1];
    if (end % MC2_TENSOR_CORE_BLOCK == 0 || end == bounds.back())
      continue;
    for (size_t each = 0; each + 1 < bounds.size(); ++each)
      shards.push_back(bounds[each + 1] - bounds[each]);
    reject("the order tensor_cores needs K to be cut at multiples of {}, but "
           "rank {} ends at {} of {}; the ranks hold {} terms",
           static_cast<int>(MC2_TENSOR_CORE_BLOCK), rank, end, bounds.back(),
           fmt::join(shards, ", "));
  }
}

void planSplit(int64_t leaf, std::span<const int64_t> bounds, int rank,
               SplitPlan &plan) {
  Node root{leaf, 0, bounds.back()};
  if (root.isForTensorCores())
    requireWholeBlocks(bounds);
  reset(plan, bounds.size() - 1);
  planParts(root, bounds, rank, plan);

  auto isCut = [&](int64_t bound) {
    return bound < root.hi && root.leafAt(bound).lo < bound;
  };
  plan.cutsLeaf = std::ranges::any_of(bounds, isCut);
  int64_t first = bounds[rank], end = bounds[rank + 1];
  if (first == end)
    return;
  if (isCut(first))
    plan.seedRank = rankEnding(bounds, first);
  if (isCut(end)) {
    pushHeldChain(root.leafAt(end), first, end, plan.handover);
    plan.handover.emit();
    plan.handoverRank = rankEnding(bounds, end + 1);
  }
}

void planChainPerRank(std::span<const int64_t> bounds, int rank,
                      SplitPlan &plan) {
  size_t ranks = bounds.size() - 1;
  reset(plan, ranks);
  std::ranges::fill(plan.partCounts, 1);
  planChain(bounds[rank + 1] - bounds[rank], plan.own);
  plan.own.emit();
  planWhole(1, static_cast<int64_t>(ranks), plan.join);
}

static void collectSizes(Node node, int depth, std::vector<int64_t> &sizes) {
  if (depth == 0 || node.isLeaf()) {
    sizes.push_back(node.hi - node.lo);
    return;
  }
  collectSizes(node.left(), depth - 1, sizes);
  collectSizes(node.right(), depth - 1, sizes);
}

static std::vector<int64_t> splitOnBlocks(int64_t terms, int ranks) {
  int64_t blocks = ceilDiv(terms, MC2_TENSOR_CORE_BLOCK);
  std::vector<int64_t> shards;
  for (int rank = 0; rank < ranks; ++rank) {
    shards.push_back(std::min(terms, evenShare(blocks, ranks, rank) *
                                         MC2_TENSOR_CORE_BLOCK));
    terms -= shards.back();
  }
  return shards;
}

std::vector<int64_t> splitOnTreeNodes(int64_t leaf, int64_t terms, int ranks) {
  if (leaf == MC2_TENSOR_CORE_ORDER && ranks > 1 << MC2_TENSOR_CORE_DEPTH)
    return splitOnBlocks(terms, ranks);
  // Four or more nodes per rank bound the imbalance.
  int depth = std::countr_zero(std::bit_ceil(4U * ranks));
  std::vector<int64_t> nodes;
  collectSizes({leaf, 0, terms}, depth, nodes);

  int64_t perRank = ceilDiv(std::ssize(nodes), ranks);
  std::vector<int64_t> shards(ranks);
  auto next = nodes.begin();
  for (int rank = 0; rank < ranks && next != nodes.end(); ++rank) {
    int64_t spare = (nodes.end() - next) - (ranks - 1 - rank);
    for (int64_t count = std::clamp<int64_t>(spare, 1, perRank); count--;)
      shards[rank] += *next++;
  }
  return shards;
}

} // namespace mc2::runtime
