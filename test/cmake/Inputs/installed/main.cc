#include "user_ops.h"

#include <cstdio>
#include <mc2/runtime.hpp>
#include <mc2_ops.h>

int main() {
  float xs[] = {1, 2}, ws[] = {3, 4}, ys[] = {0};
  mc2_tensor x{xs, MC2_F32, 2, {1, 2}}, w{ws, MC2_F32, 2, {2, 1}};
  mc2_tensor y{ys, MC2_F32, 2, {1, 1}};
  auto comm = mc2::Communicator::fromLauncher();
  mc2_packed *unused = nullptr;
  mc2::check(user_ops_matmul_all_reduce_pack_w(&w, &unused));
  mc2_packed_destroy(unused);
  mc2::PackedWeights packed(user_ops_library, "matmul_all_reduce", "w", w);
  mc2::check(
      user_ops_matmul_all_reduce(comm, &x, packed, nullptr, nullptr, &y));
  std::printf("y is %g\n", ys[0]);
  mc2_tensor sums{ys, MC2_F32, 1, {1}};
  mc2::check(mc2_ops_sum(&x, &sums));
  std::printf("the bundled sum is %g\n", ys[0]);
  try {
    mc2::call(user_ops_library, "gemm", nullptr, {&x, packed, &y});
  } catch (const mc2::Error &error) {
    std::printf("status %d: %s\n", error.status(), error.what());
  }
}
