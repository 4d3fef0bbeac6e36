// Python's tests cover the int8 ops. Only here can a CPU's dot product be left
// unused, as it is on CPUs without one.
#include "runtime/threads/Cpu.h"
#include "test/support/RunOp.h"

namespace mc2::test {
namespace {

TEST(Int8, IsExactWithAndWithoutDotProducts) {
  constexpr int64_t m = 11, k = 1001, n = 70;
  std::mt19937 random;
  std::vector<int8_t> x(m * k), w(k * n);
  for (std::vector<int8_t> *matrix : {&x, &w})
    for (int8_t &element : *matrix)
      element =
          static_cast<int8_t>(random() % 2 ? random() : 127 + random() % 2);
  std::vector<float> scale(n, 1), expected(m * n);
  for (int64_t at = 0; at < m * n; ++at) {
    int32_t sum = 0;
    for (int64_t term = 0; term < k; ++term)
      sum += x[at / n * k + term] * w[term * n + at % n];
    expected[at] = static_cast<float>(sum);
  }

  for (std::string_view target : runtime::supportedTargets())
    for (bool useDotProducts : {false, true}) {
      std::vector<float> y(m * n);
      mc2_tensor left{x.data(), MC2_I8, 2, {m, k}};
      mc2_tensor right{w.data(), MC2_I8, 2, {k, n}};
      mc2_tensor scales{scale.data(), MC2_F32, 1, {n}};
      mc2_tensor result{y.data(), MC2_F32, 2, {m, n}};
      std::array<const mc2_tensor *, 7> tensors{
          &left, &right, &scales, nullptr, nullptr, nullptr, &result};
      runtime::call(bundledOps(), "int8_matmul", nullptr, tensors,
                    {.target = target, .useDotProducts = useDotProducts});
      EXPECT_EQ(y, expected) << target << ' ' << useDotProducts;
    }
}

} // namespace
} // namespace mc2::test
