// Operands that must be equal on all ranks. test/python/agreement.py has each
// op.
#include "runtime/comm/collectives/Collectives.h"
#include "runtime/kernel/Call.h"
#include "runtime/kernel/Fingerprint.h"
#include "test/support/Ranks.h"
#include "test/support/RunOp.h"

#include <numeric>

namespace mc2::test {
namespace {

using namespace runtime;

TEST(Fingerprint, IgnoresStridesAndSeesEveryRowAndColumn) {
  const Parameter matrix{.dims = {0, 1}};
  for (auto [rows, columns] : {std::pair<int64_t, int64_t>{7, 5},
                               {1, 50'000},
                               {9, 4000},
                               {2000, 70}}) {
    std::vector<float> values(rows * columns), transposed(values.size());
    std::iota(values.begin(), values.end(), 0.0F);
    for (int64_t index = 0; index < std::ssize(values); ++index)
      transposed[index % columns * rows + index / columns] = values[index];
    auto print = [&](std::vector<float> &data, bool isTransposed = false) {
      return fingerprintOf(
          matrix, {data.data(),
                   nullptr,
                   {rows, columns},
                   {isTransposed ? 1 : columns, isTransposed ? rows : 1}});
    };
    uint64_t original = print(values);
    EXPECT_EQ(print(transposed, true), original);
    for (int64_t eighth = 0; eighth <= 8; ++eighth) {
      std::vector<float> oneRow = values, oneColumn = transposed;
      std::fill_n(&oneRow[(rows - 1) * eighth / 8 * columns], columns, -1.0F);
      std::fill_n(&oneColumn[(columns - 1) * eighth / 8 * rows], rows, -1.0F);
      EXPECT_NE(print(oneRow), original) << rows << ' ' << eighth;
      EXPECT_NE(print(oneColumn, true), original) << rows << ' ' << eighth;
    }
  }
}

TEST(Label, RanksWithoutOneFailTooIfOthersDiffer) {
  std::string stem(100, 'x');
  onRanks(3, testSettings(), [&](Communicator &comm) {
    if (comm.rank() != 0)
      comm.labelNextCall(stem);
    barrier(comm);
    barrier(comm);
    if (comm.rank() != 0)
      comm.labelNextCall(stem + std::to_string(comm.rank()));
    EXPECT_THAT(
        errorOf([&] { barrier(comm); }),
        isError(MC2_INVALID_ARGUMENT,
                "ranks disagree: rank 1 .* has xxx.*, but rank 2 .* has"));
  });
}

/// A layer of ones, whose bias only the last rank passes.
void expectBiasEverywhere(Communicator &comm) {
  constexpr int64_t rows = 5, terms = 3, columns = 300;
  std::vector<float> ones(terms * columns, 1), bias(columns), y(rows * columns);
  std::iota(bias.begin(), bias.end(), 0.0F);
  mc2_tensor x{ones.data(), MC2_F32, 2, {rows, terms}},
      w{ones.data(), MC2_F32, 2, {terms, columns}},
      b{bias.data(), MC2_F32, 1, {columns}},
      out{y.data(), MC2_F32, 2, {rows, columns}};
  call(bundledOps(), "matmul_all_reduce", &comm,
       std::array<const mc2_tensor *, 5>{
           &x, &w, comm.rank() == comm.size() - 1 ? &b : nullptr, nullptr,
           &out});
  for (int64_t index = 0; index < std::ssize(y); ++index)
    ASSERT_EQ(y[index], terms * comm.size() + index % columns) << index;
}

TEST(Agreement, ABiasOfOneRankSurvivesACutAtAnyStep) {
  // The call sends postings, records, the bias and then its tiles.
  for (int64_t bytes = 0; bytes < 6000; bytes += 211)
    onServers(3, 2,
              retrySettings({fmt::format("MC2_CUT_LINKS=2:0:data:{}", bytes)}),
              [&](Communicator &comm) {
                expectBiasEverywhere(comm);
                expectBiasEverywhere(comm);
                EXPECT_EQ(comm.count(MC2_COUNTER_RETRIES), 1) << bytes;
              });
}

} // namespace
} // namespace mc2::test
