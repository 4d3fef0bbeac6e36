#include "tools/common/Tensor.h"

#include <cmath>
#include <gtest/gtest.h>

namespace mc2::harness {
namespace {

TEST(Tensor, SamplesHaveTheKnownDigests) {
  EXPECT_EQ(digest(sample(1, MC2_F32, {4, 5})), "6bd4d13ef3d580b8");
  EXPECT_EQ(digest(sample(1, MC2_BF16, {4, 5})), "19b56128ace98f22");
  EXPECT_EQ(digest(sample(1, MC2_F16, {4, 5})), "d440821729841e00");
}

float rounded(mc2_dtype type, double value) {
  Tensor tensor(type, {1});
  tensor.set(0, value);
  return tensor.get(0);
}

// Through f32, these would first become ties, and then go to the even side.
TEST(Tensor, F64IsRoundedOnce) {
  EXPECT_EQ(rounded(MC2_BF16, 1 + 0x1p-8 + 0x1p-40), 1 + 0x1p-7);
  EXPECT_EQ(rounded(MC2_BF16, -1 - 0x3p-8 + 0x1p-40), -1 - 0x1p-7);
  EXPECT_EQ(rounded(MC2_F16, 1 + 0x1p-11 + 0x1p-40), 1 + 0x1p-10);
}

TEST(Tensor, Bf16KeepsItsExtremes) {
  EXPECT_EQ(rounded(MC2_BF16, 1 + 0x1p-8), 1);
  EXPECT_EQ(rounded(MC2_BF16, 0x1p-133), 0x1p-133);
  EXPECT_EQ(rounded(MC2_BF16, 1e-300), 0);
  EXPECT_EQ(rounded(MC2_BF16, -1e300), -INFINITY);
  EXPECT_TRUE(std::isnan(rounded(MC2_BF16, NAN)));
}

} // namespace
} // namespace mc2::harness
