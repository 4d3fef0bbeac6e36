// Extreme sizes and values. Every buffer ends at a guard page.
#include "test/support/RunOp.h"

#include <bit>
#include <cmath>
#include <xmmintrin.h>

namespace mc2::test {
namespace {

using reference::sample;
using reference::sampleProblem;

class EdgeCases : public OnEachTarget {
protected:
  /// Runs every op with each layout of weights.
  static void expectReference(const Problem &problem,
                              Conditions conditions = {.ranks = 3}) {
    Matrix expected = matmul(problem);
    conditions.target = target();
    for (Op op : allOps)
      for (Weights weights :
           {Weights::Packed, Weights::RowMajor, Weights::ColumnMajor}) {
        conditions.op = op;
        conditions.weights = weights;
        ASSERT_TRUE(sameBits(run(problem, conditions), expected))
            << problem.x.rows << 'x' << problem.x.columns << 'x'
            << problem.w.columns << ' ' << nameOf(problem.type) << ", "
            << conditions;
      }
  }
};

void scale(Matrix &matrix, Type type, int exponent) {
  for (float &value : matrix.values)
    value = roundTo(type, std::ldexp(value, exponent));
}

TEST_P(EdgeCases, SizesOfZeroAndOne) {
  for (Type type : allTypes)
    for (int64_t m : {0, 1, 4})
      for (int64_t k : {0, 1, 130})
        for (int64_t n : {0, 1, 5}) {
          Problem problem = sampleProblem(type, m, k, n);
          if (type != Type::F32) {
            problem.bias = sample(3, type, 1, n);
            problem.residual = sample(4, type, m, n);
          }
          expectReference(problem);
        }
}

TEST_P(EdgeCases, SizesAroundTilesAndLeaves) {
  for (Type type : allTypes)
    for (auto [m, k, n] : {std::array{5, 127, 63},
                           {6, 128, 64},
                           {7, 129, 65},
                           {13, 257, 15},
                           {2, 255, 17},
                           {11, 33, 129},
                           {3, 31, 193}})
      for (int ranks : {1, 3})
        expectReference(exposeRounding(sampleProblem(type, m, k, n)),
                        {.ranks = ranks});
}

// `run` gives each rank a result of just that size, which the op checks.
TEST_P(EdgeCases, FirstRanksTakeTheSpareRows) {
  ASSERT_THAT(evenSplit(7, 5), testing::ElementsAre(2, 2, 1, 1, 1));
  for (int64_t m : {2, 7, 263})
    expectReference(sampleProblem(Type::F32, m, 200, 9), {.ranks = 5});
}

TEST_P(EdgeCases, BiasCountsOnce) {
  for (Type type : allTypes)
    for (Op op : allOps)
      for (int ranks = 1; ranks <= 8; ++ranks) {
        Problem problem{type, Matrix(9, 300), sample(2, type, 300, 20),
                        Matrix(1, 20, 1), std::nullopt};
        EXPECT_TRUE(sameBits(
            run(problem, {.op = op, .target = target(), .ranks = ranks}),
            Matrix(9, 20, 1)))
            << nameOf(op) << " on " << ranks;
      }
}

TEST_P(EdgeCases, InfinitiesStayInTheirRowsAndColumns) {
  for (Type type : allTypes) {
    // The first leaf ends at the odd term 65, in the middle of a bf16 pair.
    Problem problem = sampleProblem(type, 8, 259, 70);
    problem.x(1, 64) = INFINITY;
    problem.x(2, 65) = -INFINITY;
    problem.x(3, 0) = problem.x(3, 258) = INFINITY;
    problem.w(64, 5) = problem.w(65, 69) = INFINITY;
    problem.x(4, 64) = 0;
    Matrix y = matmul(problem);
    ASSERT_TRUE(std::isinf(y(1, 0)) && std::isnan(y(4, 5)) &&
                std::isfinite(y(0, 0)));
    expectReference(problem);
    expectReference(problem, {.ranks = 1});
  }
}

TEST_P(EdgeCases, SumsThatOverflow) {
  for (auto [type, exponent] :
       {std::pair{Type::F32, 62}, {Type::BF16, 62}, {Type::F16, 6}}) {
    Problem problem = sampleProblem(type, 9, 300, 70);
    scale(problem.x, type, exponent);
    scale(problem.w, type, exponent);
    Matrix y = matmul(problem);
    ASSERT_TRUE(std::ranges::any_of(
        y.values, [](float value) { return std::isinf(value); }));
    ASSERT_TRUE(std::ranges::any_of(
        y.values, [](float value) { return std::isfinite(value); }));
    expectReference(problem);
  }
}

TEST_P(EdgeCases, EveryNanIsTheCanonicalOne) {
  for (Type type : allTypes) {
    Problem problem = sampleProblem(type, 3, 140, 21);
    auto negativeWithPayload = std::bit_cast<float>(0xFFE50000U);
    problem.x(0, 7) = negativeWithPayload;
    problem.bias.emplace(1, 21)(0, 20) = negativeWithPayload;
    ASSERT_EQ(std::bit_cast<uint32_t>(matmul(problem)(0, 0)), 0x7FC00000U);
    expectReference(problem);
  }
}

TEST_P(EdgeCases, ZerosKeepTheirSigns) {
  // Products that underflow give -0, which an absent bias must leave alone.
  for (Type type : {Type::F32, Type::BF16}) {
    Problem problem{type, Matrix(2, 301, 0x1p-100F), Matrix(301, 3, -0x1p-100F),
                    std::nullopt, std::nullopt};
    ASSERT_TRUE(std::signbit(matmul(problem)(0, 0)));
    expectReference(problem);
    problem.x = Matrix(2, 301, 0);
    ASSERT_FALSE(std::signbit(matmul(problem)(0, 0)));
    expectReference(problem);
  }
}

TEST_P(EdgeCases, TheCallersFloatModeIsIgnoredAndRestored) {
  constexpr unsigned standard = 0x1F80, flushToZero = 0x8040, roundUp = 0x4000;
  constexpr unsigned hostile = standard | flushToZero | roundUp;
  Conditions conditions{.ranks = 3,
                        .threads = 3,
                        .prepare = [] { _mm_setcsr(hostile); },
                        .check =
                            [](auto &) {
                              EXPECT_EQ(_mm_getcsr(), unsigned{hostile});
                              _mm_setcsr(standard);
                            }};
  struct Case {
    Type type;
    int xExponent, wExponent;
  };
  // Subnormal inputs, and then normal inputs with subnormal results.
  for (auto [type, xExponent, wExponent] : {Case{Type::F32, -128, 0},
                                            {Type::F32, -66, -66},
                                            {Type::BF16, -128, 0},
                                            {Type::BF16, 40, -128},
                                            {Type::BF16, -66, -66},
                                            {Type::F16, -16, 0},
                                            {Type::F16, -8, -8}}) {
    // Enough work for the helper threads to take part.
    Problem problem = sampleProblem(type, 25, 260, 130);
    scale(problem.x, type, xExponent);
    scale(problem.w, type, wExponent);
    ASSERT_NE(matmul(problem)(0, 0), 0);
    expectReference(problem, conditions);
  }
}

// Around the exponents below which the bf16 dot product would flush.
TEST_P(EdgeCases, SmallBf16ValuesNearTheLimitOfTheDotProduct) {
  for (int exponent = -60; exponent <= -54; ++exponent) {
    // (1 + 2^-7)^2 - (1 + 2^-6) leaves just the last bit of the first product.
    Problem problem{Type::BF16, Matrix(1, 2), Matrix(2, 1), std::nullopt,
                    std::nullopt};
    problem.x.values = {1 + 0x1p-7F, -1};
    problem.w.values = {1 + 0x1p-7F, 1 + 0x1p-6F};
    scale(problem.x, problem.type, exponent);
    scale(problem.w, problem.type, -56);
    ASSERT_EQ(matmul(problem)(0, 0), std::ldexp(1.0F, exponent - 56 - 14));
    expectReference(problem, {.ranks = 1});
  }
}

// With K = 1, x times a power of two visits every way to round.
TEST_P(EdgeCases, EverySixteenBitValueWidensAndRounds) {
  for (Type type : {Type::BF16, Type::F16}) {
    Problem problem{type, Matrix(5, 1), Matrix(1, 1 << 16), std::nullopt,
                    std::nullopt};
    problem.x.values = {1, 1.5, 0x1p-3, 1 + 0x1p-7, -0x1.8p-9};
    for (uint32_t bits = 0; bits < 1 << 16; ++bits)
      problem.w(0, bits) = type == Type::BF16
                               ? std::bit_cast<float>(bits << 16)
                               : static_cast<float>(std::bit_cast<_Float16>(
                                     static_cast<uint16_t>(bits)));
    EXPECT_TRUE(sameBits(run(problem, {.target = target()}), matmul(problem)))
        << nameOf(type);
  }
}

// Rows lie so far apart that offsets pass 2^31 and 2^32, in elements. Only the
// pages that hold a row are ever touched.
TEST_P(EdgeCases, OffsetsPastTwoToThe31) {
  for (Type type : allTypes) {
    Problem problem = exposeRounding(sampleProblem(type, 8, 9, 3));
    expectReference(problem, {.ranks = 2, .stride = (int64_t{1} << 30) + 3});
  }
  Problem fullPanels = sampleProblem(Type::BF16, 2, 140, 64);
  expectReference(fullPanels, {.ranks = 1, .stride = (int64_t{1} << 26) + 3});
}

MC2_INSTANTIATE_FOR_TARGETS(EdgeCases);

TEST(LargeWeights, PackedOffsetsPastTwoToThe31Bytes) {
  constexpr int64_t depth = 8200, columns = 66'000, tail = 70;
  // w[k, j] = line[k + j], which keeps the source small.
  Matrix line = sample(2, Type::F32, 1, depth + columns);
  Problem last{Type::F32, sample(1, Type::F32, 1, depth), Matrix(depth, tail),
               std::nullopt, std::nullopt};
  for (int64_t k = 0; k < depth; ++k)
    paste(last.w, k, 0, block(line, 0, 1, k + columns - tail, tail));

  Buffer x(Type::F32, last.x), source(Type::F32, line),
      y(Type::F32, 1, columns);
  mc2_tensor w{.data = source.tensor().data,
               .dtype = MC2_F32,
               .dims = 2,
               .sizes = {depth, columns},
               .strides = {1, 1}};
  auto packed = runtime::pack(bundledOps(), "matmul", "w", w);
  ASSERT_GT(packed->memory.size(), int64_t{1} << 31);
  w.packed = packed.get();
  runtime::call(bundledOps(), "matmul", nullptr,
                std::array<const mc2_tensor *, 5>{&x.tensor(), &w, nullptr,
                                                  nullptr, &y.tensor()});
  EXPECT_TRUE(
      sameBits(block(y.read(), 0, 1, columns - tail, tail), matmul(last)));
}

} // namespace
} // namespace mc2::test
