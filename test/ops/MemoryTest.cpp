// A call's scratch is bounded by tiles, not by the size of its operands.
#include "runtime/kernel/Context.h"
#include "test/support/RunOp.h"

namespace mc2::test {
namespace {

/// Each rank is a new thread, with an empty workspace. Kernels have no other
/// way to allocate.
int64_t scratchBytes(Op op, int64_t m, int64_t k, int64_t n) {
  std::atomic<int64_t> bytes = 0;
  Problem problem{Type::F32, Matrix(m, k), Matrix(k, n), std::nullopt,
                  std::nullopt};
  run(problem,
      {.op = op,
       .ranks = 2,
       .threads = 2,
       .weights = Weights::RowMajor,
       .check = [&](auto &) {
         bytes += runtime::Context::ofThisThread().workspace().reservedBytes();
       }});
  return bytes / 2;
}

TEST(Memory, DoesNotGrowWithTheBatch) {
  for (Op op : allOps) {
    int64_t few = scratchBytes(op, 1056, 512, 256),
            many = scratchBytes(op, 16 * 1056, 512, 256);
    EXPECT_GT(few, 0);
    EXPECT_LE(many, few * 5 / 4) << nameOf(op); // Tiles are a little fuller.
    EXPECT_LE(many, 4 << 20) << nameOf(op);
  }
}

TEST(Memory, GrowsWithTheColumnsOnlyByTheRowsThatStandInForAbsentTerms) {
  for (Op op : allOps)
    EXPECT_LE(scratchBytes(op, 256, 64, 16384),
              scratchBytes(op, 256, 64, 256) + 2 * 16384 * 4)
        << nameOf(op);
}

} // namespace
} // namespace mc2::test
