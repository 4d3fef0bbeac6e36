// The libraries that we are measured against, each in its best set-up.
#ifndef MC2_TOOLS_MC2_BENCH_PEERS_H
#define MC2_TOOLS_MC2_BENCH_PEERS_H

#include "harness/Tensor.h"

#include <functional>

namespace mc2::bench {

struct Matmul {
  harness::Tensor x, w;
  int threads;
};

struct Peer {
  std::string name, version;
  /// Prepares, outside the timing, a call that writes `y`. Empty if the library
  /// has no such matmul on this CPU.
  std::function<void()> (*prepare)(const Matmul &problem,
                                   const harness::Tensor &y);
};

Peer oneDnn();
Peer openBlas();

} // namespace mc2::bench

#endif // MC2_TOOLS_MC2_BENCH_PEERS_H
