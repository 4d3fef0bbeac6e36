// Runs the plain collectives on known data, and compares bits with the
// reference.
#ifndef MC2_TEST_SUPPORT_PLAINOPS_H
#define MC2_TEST_SUPPORT_PLAINOPS_H

#include "runtime/comm/Communicator.h"

#include <gtest/gtest.h>

namespace mc2::test {

enum class PlainOp {
  AllReduce,
  Reduce,
  ReduceScatter,
  ReduceScatterV,
  AllGather,
  AllGatherV,
  Broadcast,
  Scatter,
  AllToAll,
  AllToAllV,
};
inline constexpr int plainOpCount = 10;

struct PlainCall {
  PlainOp op;
  /// Of a block; where blocks differ, of the largest.
  int64_t count;
  /// Chooses the values, the root and the uneven counts.
  uint64_t seed;
  /// If the op can be.
  bool isInPlace = false;
};

/// All ranks call it. What the collective throws is passed on.
testing::AssertionResult runPlain(runtime::Communicator &comm,
                                  const PlainCall &call);

} // namespace mc2::test

#endif // MC2_TEST_SUPPORT_PLAINOPS_H
