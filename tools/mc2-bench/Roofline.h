// What the machine can do at best, measured in turns like any contender.
#ifndef MC2_TOOLS_MC2_BENCH_ROOFLINE_H
#define MC2_TOOLS_MC2_BENCH_ROOFLINE_H

#include "runtime/threads/ThreadPool.h"
#include "tools/common/Tensor.h"

namespace mc2::bench {

/// Both rates are for the vectors of the target in effect.
class Roofline {
public:
  explicit Roofline(int mostThreads);

  /// Of f32 multiply-adds on registers.
  double flopsPerSecond(int threads);
  /// Of reading more than the caches hold, in the best of a few ways.
  double bytesPerSecond(int threads);

private:
  template <typename Work>
  double timeOnThreads(int threads, Work work);

  runtime::ThreadPool pool;
  harness::Tensor memory;
  int64_t nextPiece = 0;
};

} // namespace mc2::bench

#endif // MC2_TOOLS_MC2_BENCH_ROOFLINE_H
