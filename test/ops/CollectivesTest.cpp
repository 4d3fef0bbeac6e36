// The plain collectives.
#include "test/support/RunOp.h"

#include <numeric>

namespace mc2::test {
namespace {

using runtime::Communicator;

class Collectives : public OnEachTarget {
protected:
  /// Each rank's result, which has `resultRows[rank]` rows.
  static std::vector<Matrix> runPlain(const char *op, Type type,
                                      const std::vector<Matrix> &inputs,
                                      const std::vector<int64_t> &resultRows) {
    std::vector<Matrix> results(inputs.size());
    onRanks(static_cast<int>(inputs.size()), testSettings(),
            [&](Communicator &comm) {
              Buffer x(type, inputs[comm.rank()]),
                  y(type, resultRows[comm.rank()], inputs[0].columns);
              call(bundledOps(), op, &comm,
                   std::array<const mc2_tensor *, 2>{&x.tensor(), &y.tensor()},
                   optionsFor(GetParam(), 2));
              results[comm.rank()] = y.read();
            });
    return results;
  }
};

std::vector<Matrix> sampleRanks(Type type, int ranks, int64_t rows,
                                int64_t columns) {
  std::vector<Matrix> inputs;
  inputs.reserve(ranks);
  for (int rank = 0; rank < ranks; ++rank)
    inputs.push_back(reference::sample(rank + 1, type, rows, columns));
  return inputs;
}

TEST_P(Collectives, SumOfFiveRanksIsTheKnownAnswer) {
  for (auto [type, expected] : {std::pair{Type::F32, "9f247af6feea3399"},
                                {Type::BF16, "06d8b2ac8fc50c01"},
                                {Type::F16, "3543c81f57eaee5b"}})
    for (int64_t rows : {1, 8, 1000})
      for (const Matrix &y :
           runPlain("all_reduce", type, sampleRanks(type, 5, rows, 1000 / rows),
                    std::vector(5, rows)))
        EXPECT_EQ(digest(y), expected);
}

TEST_P(Collectives, SumsMatchTheReference) {
  for (Type type : allTypes)
    for (int ranks : {1, 3, 6, 8})
      for (auto [rows, columns] :
           {std::pair<int64_t, int64_t>{0, 3}, {3, 0}, {2, 1}, {301, 777}}) {
        std::vector<Matrix> inputs = sampleRanks(type, ranks, rows, columns);
        Matrix expected = sumOverRanks(type, inputs);
        for (const Matrix &y :
             runPlain("all_reduce", type, inputs, std::vector(ranks, rows)))
          ASSERT_TRUE(sameBits(y, expected)) << ranks << " ranks";
        int64_t row = 0;
        for (const Matrix &y :
             runPlain("reduce_scatter", type, inputs, evenSplit(rows, ranks)))
          ASSERT_TRUE(sameBits(
              y, rowsOf(expected, std::exchange(row, row + y.rows), y.rows)))
              << ranks << " ranks";
      }
}

TEST_P(Collectives, ASumOfNegativeZerosIsNegative) {
  Matrix zeros(2, 5, -0.0F);
  EXPECT_TRUE(sameBits(
      runPlain("all_reduce", Type::F32, {zeros, zeros, zeros}, {2, 2, 2})[0],
      zeros));
}

TEST_P(Collectives, GatherTakesAnyRowsFromEachRank) {
  for (Type type : allTypes) {
    Matrix whole = reference::sample(1, type, 400, 1500);
    std::vector inputs{rowsOf(whole, 0, 1), rowsOf(whole, 1, 0),
                       rowsOf(whole, 1, 300), rowsOf(whole, 301, 99)};
    for (const Matrix &y :
         runPlain("all_gather", type, inputs, {400, 400, 400, 400}))
      EXPECT_TRUE(sameBits(y, whole));
  }
}

MC2_INSTANTIATE_FOR_TARGETS(Collectives);

// Calls of different kinds and sizes share the slots, while ranks drift apart.
TEST(CallSequence, ManyCallsOnOneCommunicatorKeepTheirBits) {
  constexpr int ranks = 4;
  std::vector<Problem> problems;
  std::vector<Matrix> expected;
  for (auto [m, k, n] :
       {std::array{1, 512, 70}, {9, 300, 5}, {0, 40, 8}, {40, 44, 3000}}) {
    problems.push_back(reference::sampleProblem(Type::F32, m, k, n));
    expected.push_back(matmul(problems.back()));
  }
  onRanks(ranks, testSettings(), [&](Communicator &comm) {
    std::mt19937 shared(6), own(comm.rank());
    for (int turn = 0; turn < 400; ++turn) {
      size_t choice = shared() % problems.size();
      const Problem &problem = problems[choice];
      int64_t depth = problem.x.columns / ranks, rows = problem.x.rows, row = 0;
      bool scatters = shared() % 2;
      if (scatters) {
        std::vector<int64_t> shares = evenSplit(rows, ranks);
        row = std::reduce(shares.begin(), shares.begin() + comm.rank());
        rows = shares[comm.rank()];
      }
      Buffer x(Type::F32,
               block(problem.x, 0, problem.x.rows, comm.rank() * depth, depth));
      Buffer w(Type::F32, rowsOf(problem.w, comm.rank() * depth, depth)),
          y(Type::F32, rows, problem.w.columns);
      if (own() % 8 == 0)
        usleep(own() % 1000);
      call(bundledOps(),
           scatters ? "matmul_reduce_scatter" : "matmul_all_reduce", &comm,
           std::array<const mc2_tensor *, 5>{&x.tensor(), &w.tensor(), nullptr,
                                             nullptr, &y.tensor()});
      ASSERT_TRUE(sameBits(y.read(), rowsOf(expected[choice], row, rows)))
          << "turn " << turn;
    }
  });
}

} // namespace
} // namespace mc2::test
