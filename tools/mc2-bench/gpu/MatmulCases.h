// The matmuls that are timed.
#ifndef MC2_TOOLS_MC2_BENCH_GPU_MATMULCASES_H
#define MC2_TOOLS_MC2_BENCH_GPU_MATMULCASES_H

#include "tools/mc2-bench/gpu/Bench.h"

#include <array>

namespace mc2::bench::gpu {

/// How an op gets its weights. PyTorch's Linear holds them as N x K.
enum class Layout { Packed, NByK, KByN };
inline constexpr std::array<std::string_view, 3> layoutNames{"packed", "NxK",
                                                             "KxN"};

constexpr std::string_view nameOf(Layout layout) {
  return layoutNames[static_cast<size_t>(layout)];
}

enum class Quantization { None, Int8Weights, Int4Weights, FullInt8 };

/// What cases with the same weights have in common.
struct WeightsKind {
  bool operator==(const WeightsKind &) const = default;
  /// The op that takes such weights.
  const char *op() const;
  mc2_dtype typeOfX() const;

  /// Of the result.
  mc2_dtype type;
  Quantization quantization;
  int64_t depth, columns;
  bool usesTensorCores;
};

struct MatmulCase : WeightsKind {
  std::string name() const;
  double flops() const { return 2.0 * rows * depth * columns; }

  int64_t rows;
  /// Cases with the same group share a geometric mean.
  std::string_view group;
  /// Whether a sweep of schedules takes it unasked.
  bool isSwept;
};

/// Cases with the same weights are neighbours.
std::vector<MatmulCase> listMatmulCases(Scale scale);

} // namespace mc2::bench::gpu

#endif // MC2_TOOLS_MC2_BENCH_GPU_MATMULCASES_H
