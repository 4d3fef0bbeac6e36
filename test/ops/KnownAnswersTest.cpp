// The known answers of docs/reference/numerics.md, from every op in every
// set-up.
#include "test/support/RunOp.h"

#include <cmath>

namespace mc2::test {
namespace {

using reference::sample;

enum class Extras { None, BiasAndResidual, NegatedResult };

struct KnownAnswer {
  int64_t m, k, n;
  Extras extras;
  std::array<const char *, 3> digests;

  Problem problem(Type type) const {
    Problem problem = reference::sampleProblem(type, m, k, n);
    if (extras == Extras::BiasAndResidual) {
      problem.bias = sample(3, type, 1, n);
      problem.residual = sample(4, type, m, n);
    }
    return extras == Extras::NegatedResult ? exposeRounding(problem) : problem;
  }
  const char *digest(Type type) const {
    return digests[static_cast<size_t>(type)];
  }
};

constexpr std::array<KnownAnswer, 6> knownAnswers{{
    {3,
     128,
     5,
     Extras::None,
     {"cac96bd75a466e9a", "e30c77bb0be0e137", "399e885bc0213a74"}},
    {7,
     129,
     33,
     Extras::None,
     {"7c6b92e56dafd4c4", "1fe5f940a872226b", "c2089fb82dc5ec33"}},
    {5,
     576,
     70,
     Extras::None,
     {"2c71ced1e609acb0", "53bc7dfe3e2531fe", "2f10c816e29ef5c4"}},
    {33,
     4099,
     257,
     Extras::None,
     {"def3e1d0d2ab6183", "6155540d50a0cc9a", "b29851545fa82c4f"}},
    {16,
     1536,
     576,
     Extras::BiasAndResidual,
     {"8bd4b27ae193999d", "37800d49476276c0", "6ffb89cca02d5f1b"}},
    {5,
     576,
     70,
     Extras::NegatedResult,
     {"671a03b622d3d43f", "6f8b9ca41e16849a", "5ff003bc52d5e78f"}},
}};

TEST(Reference, GivesTheKnownAnswers) {
  EXPECT_EQ(digest(sample(1, Type::F32, 4, 5)), "6bd4d13ef3d580b8");
  EXPECT_EQ(digest(sample(1, Type::BF16, 4, 5)), "19b56128ace98f22");
  EXPECT_EQ(digest(sample(1, Type::F16, 4, 5)), "d440821729841e00");
  for (Type type : allTypes)
    for (const KnownAnswer &answer : knownAnswers)
      EXPECT_EQ(digest(matmul(answer.problem(type))), answer.digest(type));
}

class KnownAnswers
    : public testing::TestWithParam<std::tuple<const char *, Op, Type>> {
  void SetUp() override { skipUnlessSupported(std::get<0>(GetParam())); }
};

TEST_P(KnownAnswers, AtAnyRankCountSplitAndBufferSize) {
  auto [target, op, type] = GetParam();
  std::mt19937 random(1);
  for (const KnownAnswer &answer : knownAnswers) {
    Problem problem = answer.problem(type);
    int64_t size = splitSize(op, problem);
    for (int ranks : {1, 2, 3, 4, 5, 8}) {
      std::vector<std::vector<int64_t>> splits{evenSplit(size, ranks)};
      if (ranks > 1)
        splits.push_back(unevenSplit(size, ranks, random));
      if (ranks == 2)
        splits.push_back({size / 3, size - size / 3});
      for (const std::vector<int64_t> &split : splits)
        for (int64_t megabytes : {1, 200}) {
          Conditions conditions{.op = op,
                                .target = target,
                                .ranks = ranks,
                                .split = split,
                                .bufferMegabytes = megabytes};
          ASSERT_EQ(digest(run(problem, conditions)), answer.digest(type))
              << answer.m << 'x' << answer.k << 'x' << answer.n << ", "
              << conditions;
        }
    }
  }
}

TEST_P(KnownAnswers, AcrossServers) {
  auto [target, op, type] = GetParam();
  std::mt19937 random(2);
  for (const KnownAnswer &answer : knownAnswers) {
    Problem problem = answer.problem(type);
    for (auto [ranks, servers] : {std::pair{4, 2}, {3, 3}}) {
      Conditions conditions{.op = op,
                            .target = target,
                            .ranks = ranks,
                            .servers = servers,
                            .bufferMegabytes = 1};
      if (random() % 2)
        conditions.split = unevenSplit(splitSize(op, problem), ranks, random);
      ASSERT_EQ(digest(run(problem, conditions)), answer.digest(type))
          << answer.m << 'x' << answer.k << 'x' << answer.n << ", "
          << conditions;
    }
  }
}

std::string
caseName(const testing::TestParamInfo<KnownAnswers::ParamType> &info) {
  auto [target, op, type] = info.param;
  return fmt::format("{}_{}_{}", target, nameOf(op), nameOf(type));
}

INSTANTIATE_TEST_SUITE_P(All, KnownAnswers,
                         testing::Combine(testing::ValuesIn(allTargets),
                                          testing::ValuesIn(allOps),
                                          testing::ValuesIn(allTypes)),
                         caseName);

using Accuracy = OnEachTarget;

// Each term passes through at most 128 FMAs and 6 additions of the tree.
TEST_P(Accuracy, IsWithinTheBoundOfTheTreeAgainstF64) {
  for (Type type : allTypes) {
    Problem problem = reference::sampleProblem(type, 9, 4099, 70);
    Matrix y =
        run(problem, {.op = Op::AllReduce, .target = target(), .ranks = 3});
    double outputUnit = type == Type::F32   ? 0
                        : type == Type::F16 ? 0x1p-11
                                            : 0x1p-8;
    double squaredError = 0, squaredExact = 0;
    for (int64_t i = 0; i < y.rows; ++i)
      for (int64_t j = 0; j < y.columns; ++j) {
        double exact = 0, magnitude = 0;
        for (int64_t k = 0; k < problem.x.columns; ++k) {
          double term = double{problem.x(i, k)} * problem.w(k, j);
          exact += term;
          magnitude += std::abs(term);
        }
        ASSERT_NEAR(y(i, j), exact,
                    135 * 0x1p-24 * magnitude + outputUnit * std::abs(exact));
        squaredError += std::pow(y(i, j) - exact, 2);
        squaredExact += exact * exact;
      }
    // Typical errors are far below the worst case.
    EXPECT_LT(std::sqrt(squaredError / squaredExact),
              std::max(outputUnit, 4 * 0x1p-24))
        << nameOf(type);
  }
}

MC2_INSTANTIATE_FOR_TARGETS(Accuracy);

} // namespace
} // namespace mc2::test
