// How an op's whole tensors are divided among ranks, going by its manifest.
#ifndef MC2_TOOLS_COMMON_SHARDING_H
#define MC2_TOOLS_COMMON_SHARDING_H

#include "runtime/kernel/Arguments.h"
#include "tools/common/Tensor.h"

namespace mc2::harness {

class Sharding {
public:
  /// `wholes` has the sizes of the whole arguments. `split`, if not empty,
  /// gives each rank's part of the first dimension that is sharded.
  Sharding(const runtime::Kernel &kernel, const runtime::Shapes &wholes,
           int ranks, const Shape &split);

  Shape localShape(const runtime::Parameter &parameter, int rank) const;
  Shape wholeShape(const runtime::Parameter &parameter) const;
  /// Where the part of `rank` starts along `dimension`.
  int64_t offsetOf(int dimension, int rank) const;

private:
  void shardArguments(const runtime::Shapes &wholes, const Shape &split);
  bool derive(size_t dimension);

  const runtime::Kernel &kernel;
  int ranks;
  /// For each dimension, its size on each rank; empty while unknown.
  std::vector<Shape> sizes;
};

} // namespace mc2::harness

#endif // MC2_TOOLS_COMMON_SHARDING_H
