#include "runtime/comm/collectives/Reduction.h"
#include "runtime/comm/collectives/Collectives.h"
#include "test/support/Buffer.h"
#include "test/support/Ranks.h"

#include <bit>
#include <cmath>
#include <xmmintrin.h>

namespace mc2::test {
namespace {

using namespace runtime;

/// The parameter says whether to take the portable code.
class Reduction : public testing::TestWithParam<bool> {
protected:
  static Matrix reduce(Type type, mc2_reduction reduction,
                       const std::vector<Matrix> &ranks) {
    std::vector<Buffer> buffers;
    std::vector<const std::byte *> inputs;
    buffers.reserve(ranks.size());
    inputs.reserve(ranks.size());
    for (const Matrix &values : ranks)
      inputs.push_back(static_cast<std::byte *>(
          buffers.emplace_back(type, values).tensor().data));
    Buffer result(type, 1, ranks.front().columns);
    findReducer(result.tensor().dtype, reduction, GetParam())(
        inputs, static_cast<std::byte *>(result.tensor().data),
        ranks.front().columns);
    return result.read();
  }

  /// Of 100 equal elements from each rank.
  template <typename T>
  static T reduce(mc2_dtype type, mc2_reduction reduction,
                  std::initializer_list<T> ranks) {
    std::vector<std::vector<T>> buffers;
    std::vector<const std::byte *> inputs;
    for (T value : ranks)
      inputs.push_back(
          std::as_bytes(std::span(buffers.emplace_back(100, value))).data());
    std::vector<T> result(100);
    findReducer(type, reduction, GetParam())(
        inputs, std::as_writable_bytes(std::span(result)).data(), 100);
    EXPECT_EQ(asBytes(result.front()), asBytes(result.back()));
    return result.front();
  }
};
INSTANTIATE_TEST_SUITE_P(Portable, Reduction, testing::Bool());

std::vector<Matrix> samples(Type type, int ranks, int64_t count) {
  std::vector<Matrix> all(ranks);
  for (int rank = 0; rank < ranks; ++rank)
    all[rank] = reference::sample(rank + 1, type, 1, count);
  return all;
}

TEST_P(Reduction, GivesTheKnownAnswers) {
  for (auto [type, expected] : {std::pair{Type::F32, "9f247af6feea3399"},
                                {Type::BF16, "06d8b2ac8fc50c01"},
                                {Type::F16, "3543c81f57eaee5b"}})
    EXPECT_EQ(digest(reduce(type, MC2_SUM, samples(type, 5, 1000))), expected);
}

TEST_P(Reduction, EqualsTheReferenceForAnyRankCountAndLength) {
  for (Type type : allTypes)
    for (int ranks : {1, 2, 3, 4, 7, 8, 13})
      for (int64_t count : {1, 31, 256, 700}) {
        std::vector<Matrix> all = samples(type, ranks, count);
        ASSERT_TRUE(
            sameBits(reduce(type, MC2_SUM, all), sumOverRanks(type, all)))
            << ranks;
      }
}

TEST_P(Reduction, FollowsTheContractOnSpecialValues) {
  constexpr float infinity = std::numeric_limits<float>::infinity();
  auto oddNaN = std::bit_cast<float>(0xFFC12345U);
  auto bits = [](mc2_reduction reduction, std::initializer_list<float> ranks) {
    return std::bit_cast<uint32_t>(reduce(MC2_F32, reduction, ranks));
  };
  for (mc2_reduction reduction : {MC2_SUM, MC2_PRODUCT, MC2_MAX, MC2_MIN}) {
    EXPECT_EQ(bits(reduction, {oddNaN}), 0x7FC00000U);
    EXPECT_EQ(bits(reduction, {oddNaN, 1, 2}), 0x7FC00000U);
    EXPECT_EQ(bits(reduction, {1, oddNaN}), 0x7FC00000U);
  }
  EXPECT_EQ(bits(MC2_SUM, {infinity, -infinity}), 0x7FC00000U);
  EXPECT_EQ(bits(MC2_SUM, {-0.0F, -0.0F}), 0x80000000U);
  for (float zero : {0.0F, -0.0F}) {
    EXPECT_EQ(bits(MC2_MAX, {zero, -zero}), 0U);
    EXPECT_EQ(bits(MC2_MIN, {zero, -zero}), 0x80000000U);
  }
  EXPECT_EQ(reduce(MC2_F32, MC2_MAX, {-3.0F, -1.0F, -2.0F}), -1);
  EXPECT_EQ(reduce(MC2_F32, MC2_MIN, {-3.0F, 1.0F, -2.0F}), -3);
  EXPECT_EQ(reduce<uint16_t>(MC2_BF16, MC2_SUM, {0xFF81, 0}), 0x7FC0);
  EXPECT_EQ(reduce<uint16_t>(MC2_F16, MC2_SUM, {0xFC01, 0}), 0x7E00);
  // The largest f16 twice, less once: only the result is rounded.
  EXPECT_EQ(reduce<uint16_t>(MC2_F16, MC2_SUM, {0x7BFF, 0x7BFF, 0xFBFF}),
            0x7BFF);
}

TEST_P(Reduction, IntegersAndF64KeepTheirType) {
  EXPECT_EQ(reduce<int8_t>(MC2_I8, MC2_SUM, {100, 100, 1}), -55);
  EXPECT_EQ(reduce<uint8_t>(MC2_U8, MC2_MAX, {200, 100}), 200);
  EXPECT_EQ(reduce<int16_t>(MC2_I16, MC2_MIN, {-5, 7}), -5);
  EXPECT_EQ(reduce<uint16_t>(MC2_U16, MC2_PRODUCT, {65535, 65535}), 1);
  EXPECT_EQ(reduce<int32_t>(MC2_I32, MC2_SUM, {INT32_MAX, 1}), INT32_MIN);
  EXPECT_EQ(reduce<uint32_t>(MC2_U32, MC2_MIN, {UINT32_MAX, 1}), 1U);
  EXPECT_EQ(reduce<int64_t>(MC2_I64, MC2_PRODUCT, {1LL << 40, -3, 5}),
            -15 * (1LL << 40));
  EXPECT_EQ(reduce<uint64_t>(MC2_U64, MC2_MAX, {UINT64_MAX, 1}), UINT64_MAX);
  EXPECT_EQ(reduce(MC2_F64, MC2_SUM, {1.0, 0x1p-40, 0x1p-41}), 1 + 0x1.8p-40);
}

TEST(PlainAllReduce, KeepsSubnormalsWhateverTheCallersMode) {
  onRanks(2, testSettings(), [](Communicator &comm) {
    unsigned flushing = _mm_getcsr() | 0x8040;
    _mm_setcsr(flushing);
    uint32_t smallest = 1, sum = 0;
    allReduce(comm, &smallest, &sum, 1, MC2_F32, MC2_SUM);
    EXPECT_EQ(sum, 2U);
    EXPECT_EQ(_mm_getcsr() & ~0x3FU, flushing & ~0x3FU);
  });
}

} // namespace
} // namespace mc2::test
