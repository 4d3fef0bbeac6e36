// The shapes on which products are measured.
#ifndef MC2_TOOLS_MC2_BENCH_GRID_H
#define MC2_TOOLS_MC2_BENCH_GRID_H

#include "mc2/runtime.h"
#include "tools/mc2-bench/Suites.h"

#include <functional>
#include <span>
#include <vector>

namespace mc2::bench {

struct GridCase {
  double flops() const { return 2.0 * rows * depth * columns; }
  int64_t weightBytes() const;
  /// With few rows, a model's weights come from memory and not from a cache.
  bool isDecode() const { return rows <= 32; }
  /// Fewer where a call takes long, since its time varies less.
  int rounds(const SuiteOptions &options) const;
  /// As in "32x576x1536 f32".
  std::string describe() const;

  int64_t rows, depth, columns;
  mc2_dtype type;
  /// Its meaning is the suite's.
  int variant;
};

/// Of every shape, M, type and variant, those that `options` ask for: usually a
/// fixed quarter, in which each value of each is about equally frequent. A
/// suite gives no name to a case that it lacks.
std::vector<GridCase>
selectCases(const SuiteOptions &options, std::span<const mc2_dtype> types,
            int variants,
            const std::function<std::string(const GridCase &)> &nameOf);

/// More than the caches hold.
int64_t uncachedBytes();

/// Makes the calls in turn, one at each call.
std::function<void()> inRotation(std::vector<std::function<void()>> calls);

} // namespace mc2::bench

#endif // MC2_TOOLS_MC2_BENCH_GRID_H
