// Runs the bundled matmul ops on whole matrices.
#ifndef MC2_TEST_SUPPORT_RUNOP_H
#define MC2_TEST_SUPPORT_RUNOP_H

#include "runtime/kernel/Call.h"
#include "test/support/Buffer.h"
#include "test/support/Ranks.h"

#include <random>

namespace mc2::test {

enum class Op { Matmul, AllReduce, ReduceScatter, AllGather };

inline constexpr std::array allOps{Op::Matmul, Op::AllReduce, Op::ReduceScatter,
                                   Op::AllGather};

const char *nameOf(Op op);
const runtime::Library &bundledOps();

enum class Weights { Packed, RowMajor, ColumnMajor };

/// All the things that must not change a bit.
struct Conditions {
  Op op = Op::Matmul;
  /// "avx512_fma" is avx512 without the bf16 dot product.
  std::string target;
  int ranks = 1;
  /// The parts of `splitSize`; even if empty.
  std::vector<int64_t> split;
  int servers = 1;
  /// MC2_CUT_LINKS; with any, retry is on.
  std::string cuts;
  int level = 3;
  int64_t bufferMegabytes = 200;
  int threads = 1;
  Weights weights = Weights::Packed;
  /// Runs before the call on each rank.
  std::function<void()> prepare;
  /// Runs after it.
  std::function<void(runtime::Communicator &)> check;
  /// Elements between the rows of every matrix, if not adjacent.
  int64_t stride = 0;
};

std::ostream &operator<<(std::ostream &out, const Conditions &conditions);
runtime::CallOptions optionsFor(std::string_view target, int threads = 1);

/// N for matmul, M for all_gather_matmul, and otherwise K.
int64_t splitSize(Op op, const Problem &problem);
std::vector<int64_t> evenSplit(int64_t size, int ranks);
/// With more than one rank, some part is empty.
std::vector<int64_t> unevenSplit(int64_t size, int ranks, std::mt19937 &random);
Conditions randomConditions(std::string target, const Problem &problem,
                            std::mt19937 &random);

/// The whole result. Expects all ranks that get a part of it to get the same.
Matrix run(const Problem &problem, const Conditions &conditions);

/// A test that runs once per target, and skips those that the CPU lacks.
class OnEachTarget : public testing::TestWithParam<const char *> {
protected:
  void SetUp() override;
  static std::string target() { return GetParam(); }
};

void skipUnlessSupported(std::string_view target);

inline constexpr std::array allTargets{"avx512", "avx512_fma", "avx2",
                                       "generic"};

#define MC2_INSTANTIATE_FOR_TARGETS(Suite)                                     \
  INSTANTIATE_TEST_SUITE_P(Targets, Suite, testing::ValuesIn(allTargets),      \
                           [](const auto &info) { return info.param; })

} // namespace mc2::test

#endif // MC2_TEST_SUPPORT_RUNOP_H
