// The libraries that we are measured against, each in its best set-up.
#ifndef MC2_TOOLS_MC2_BENCH_PEERS_H
#define MC2_TOOLS_MC2_BENCH_PEERS_H

#include "tools/common/Tensor.h"

#include <functional>

namespace mc2::bench {

/// How the caller hands over the weights.
enum class Layout {
  /// K x N, and the library may pack them before it is timed.
  Packed,
  KByN,
  /// As PyTorch's linear layers have them.
  NByK
};

struct Matmul {
  int64_t rows() const { return x.shape()[0]; }
  int64_t depth() const { return x.shape()[1]; }
  int64_t columns() const { return w.shape()[layout == Layout::NByK ? 0 : 1]; }

  harness::Tensor x, w;
  int threads;
  Layout layout = Layout::Packed;
};

struct Peer {
  std::string name, version;
  /// Prepares, outside the timing, a call that writes `y`. Empty if the library
  /// has no such matmul on this CPU.
  std::function<void()> (*prepare)(const Matmul &problem,
                                   const harness::Tensor &y);
};

Peer ourselves();
Peer oneDnn();
Peer openBlas();
/// These load MKL, which has one mode for each process. Without MKL, they have
/// no `prepare`.
Peer mkl();
Peer strictMkl();

} // namespace mc2::bench

#endif // MC2_TOOLS_MC2_BENCH_PEERS_H
