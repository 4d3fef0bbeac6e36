// Sums over ranks move hardly more bytes than any algorithm must.
#include "runtime/comm/collectives/Collectives.h"
#include "test/support/RunOp.h"

namespace mc2::test {
namespace {

class Traffic : public testing::TestWithParam<int> {
protected:
  /// Of 1 MB in f32.
  static constexpr int64_t outputElements = 1 << 18;

  /// What each rank sends in one of the two phases of an all-reduce.
  static int64_t phaseBytes() {
    return outputElements * 4 * (GetParam() - 1) / GetParam();
  }

  /// What the busiest rank sends.
  static int64_t mostBytes(Op op, int64_t rows, int64_t depth,
                           int servers = 1) {
    int64_t columns = op == Op::AllGather ? 16 : outputElements / rows;
    Problem problem{Type::F32, Matrix(rows, depth), Matrix(depth, columns),
                    std::nullopt, std::nullopt};
    std::vector<int64_t> sent(GetParam());
    run(problem, {.op = op,
                  .ranks = GetParam(),
                  .servers = servers,
                  .bufferMegabytes = 16,
                  .check = [&](runtime::Communicator &comm) {
                    sent[comm.rank()] = comm.count(MC2_COUNTER_BYTES_SENT);
                  }});
    return std::ranges::max(sent);
  }
};

INSTANTIATE_TEST_SUITE_P(Ranks, Traffic, testing::Values(2, 4, 8, 16));

TEST_P(Traffic, PlainAllReduceSendsTheOptimum) {
  onRanks(GetParam(), testSettings(), [](runtime::Communicator &comm) {
    std::vector<float> input(outputElements), output(outputElements);
    runtime::allReduce(comm, input.data(), output.data(), outputElements,
                       MC2_F32, MC2_SUM);
    EXPECT_EQ(comm.count(MC2_COUNTER_BYTES_SENT), 2 * phaseBytes());
  });
}

TEST_P(Traffic, FusedOpsSendTheOptimumOnWholeSubtrees) {
  EXPECT_EQ(mostBytes(Op::AllReduce, 256, 2048), 2 * phaseBytes());
  EXPECT_EQ(mostBytes(Op::AllReduce, 256, 2048, 2), 2 * phaseBytes());
  EXPECT_EQ(mostBytes(Op::ReduceScatter, 256, 2048), phaseBytes());
  EXPECT_EQ(mostBytes(Op::AllGather, 256, outputElements / 256), phaseBytes());
}

} // namespace
} // namespace mc2::test
