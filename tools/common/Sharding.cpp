#include "tools/common/Sharding.h"

#include "runtime/plan/Plan.h"
#include "runtime/support/Error.h"
#include "runtime/support/Sizes.h"

#include <fmt/format.h>
#include <numeric>

namespace mc2::harness {

using namespace runtime;

static int64_t sum(const Shape &sizes) {
  return std::reduce(sizes.begin(), sizes.end());
}

static Shape evenShares(int64_t size, int ranks) {
  Shape shares(ranks);
  for (int rank = 0; rank < ranks; ++rank)
    shares[rank] = evenShare(size, ranks, rank);
  return shares;
}

Sharding::Sharding(const Kernel &kernel, const Shapes &wholes, int ranks,
                   const Shape &split)
    : kernel(kernel), ranks(ranks), sizes(kernel.dimensions.size()) {
  shardArguments(wholes, split);
  for (bool progress = true; progress;) {
    progress = false;
    for (size_t dimension = 0; dimension < sizes.size(); ++dimension)
      progress |= sizes[dimension].empty() && derive(dimension);
  }
}

void Sharding::shardArguments(const Shapes &wholes, const Shape &split) {
  bool isSplitUsed = split.empty();
  for (const Parameter &parameter : kernel.parameters) {
    if (parameter.isResult || !parameter.shardAxis)
      continue;
    int dimension = parameter.dims[*parameter.shardAxis];
    std::optional<int64_t> whole = wholes.sizeOf(dimension);
    if (!whole || !sizes[dimension].empty())
      continue;
    const Dimension &facts = kernel.dimensions[dimension];
    if (!std::exchange(isSplitUsed, true)) {
      if (sum(split) != *whole)
        reject("--split {} adds up to {}, but {} shards dimension {} of {}, "
               "which has size {}",
               fmt::join(split, ","), sum(split), kernel.op,
               *parameter.shardAxis, parameter.name, *whole);
      sizes[dimension] = split;
    } else if (facts.leaf && !facts.size) {
      sizes[dimension] = splitOnTreeNodes(*facts.leaf, *whole, ranks);
    } else {
      sizes[dimension] = evenShares(*whole, ranks);
    }
  }
  if (!isSplitUsed)
    reject(
        "--split does not apply: {} has no argument that is marked mc2.shard",
        kernel.op);

  for (const Parameter &parameter : kernel.parameters)
    for (int dimension : parameter.dims)
      if (auto whole = wholes.sizeOf(dimension);
          whole && sizes[dimension].empty())
        sizes[dimension].assign(ranks, *whole);
}

bool Sharding::derive(size_t dimension) {
  const Dimension &facts = kernel.dimensions[dimension];
  if (facts.size)
    sizes[dimension].assign(ranks, *facts.size);
  else if (facts.totalOf && !sizes[*facts.totalOf].empty())
    sizes[dimension].assign(ranks, sum(sizes[*facts.totalOf]));
  else if (facts.shareOf && !sizes[*facts.shareOf].empty())
    sizes[dimension] = evenShares(sizes[*facts.shareOf].front(), ranks);
  else if (facts.formula && !sizes[facts.formula->left].empty() &&
           !sizes[facts.formula->right].empty())
    for (int rank = 0; rank < ranks; ++rank)
      sizes[dimension].push_back(facts.formula->evaluate(
          sizes[facts.formula->left][rank], sizes[facts.formula->right][rank]));
  return !sizes[dimension].empty();
}

Shape Sharding::localShape(const Parameter &parameter, int rank) const {
  Shape shape;
  for (int dimension : parameter.dims) {
    if (sizes[dimension].empty())
      reject("{}: the arguments do not give the shape of {}", kernel.op,
             parameter.name);
    shape.push_back(sizes[dimension][rank]);
  }
  return shape;
}

Shape Sharding::wholeShape(const Parameter &parameter) const {
  Shape shape = localShape(parameter, 0);
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    const Shape &parts = sizes[parameter.dims[axis]];
    if (axis == parameter.shardAxis)
      shape[axis] = sum(parts);
    else if (std::ranges::count(parts, shape[axis]) != ranks)
      reject("{}: dimension {} of {} must be the same on all ranks, but would "
             "be {}",
             kernel.op, axis, parameter.name, fmt::join(parts, ", "));
  }
  return shape;
}

int64_t Sharding::offsetOf(int dimension, int rank) const {
  return std::reduce(sizes[dimension].begin(), sizes[dimension].begin() + rank);
}

} // namespace mc2::harness
