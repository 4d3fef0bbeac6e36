// Levels below 3 run other orders, and keep what those levels promise.
#include "test/support/RunOp.h"

namespace mc2::test {
namespace {

class Levels : public OnEachTarget {};
MC2_INSTANTIATE_FOR_TARGETS(Levels);

/// A leaf as long as the sum is one chain.
Matrix chain(const Problem &problem) {
  return matmul(problem, problem.x.columns + 1);
}

TEST_P(Levels, OneRankRunsOneChain) {
  for (Type type : allTypes)
    for (int64_t depth : {0, 100, 1001}) {
      Problem problem =
          exposeRounding(reference::sampleProblem(type, 9, depth, 70));
      for (int level : {0, 1, 2})
        EXPECT_TRUE(sameBits(run(problem, {.target = target(), .level = level}),
                             chain(problem)));
      EXPECT_EQ(bool(sameBits(chain(problem), matmul(problem))), depth <= 128);
    }
}

TEST_P(Levels, EachRankSendsOneChain) {
  Problem problem = reference::sampleProblem(Type::F32, 9, 1001, 70);
  problem.bias = problem.residual = std::nullopt;
  std::vector<int64_t> split{300, 0, 650, 51};
  std::vector<Matrix> parts;
  for (int64_t first = 0; int64_t depth : split) {
    parts.push_back(chain({Type::F32, block(problem.x, 0, 9, first, depth),
                           rowsOf(problem.w, first, depth)}));
    first += depth;
  }
  for (Op op : {Op::AllReduce, Op::ReduceScatter})
    for (int servers : {1, 2})
      EXPECT_TRUE(sameBits(run(problem, {.op = op,
                                         .target = target(),
                                         .ranks = 4,
                                         .split = split,
                                         .servers = servers,
                                         .level = 0}),
                           sumOverRanks(Type::F32, parts)));
}

} // namespace
} // namespace mc2::test
