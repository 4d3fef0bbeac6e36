// A case's tensors, and a library's checked call on them.
#ifndef MC2_TOOLS_MC2_BENCH_OPERANDS_H
#define MC2_TOOLS_MC2_BENCH_OPERANDS_H

#include "tools/mc2-bench/Grid.h"
#include "tools/mc2-bench/Peers.h"

namespace mc2::bench {

struct MatmulCase : GridCase {
  int threads;
  Layout layout;
};

/// Keeps the latest weights, since making them takes longer than most cases.
class Operands {
public:
  /// Empty if `peer` has no such matmul. A decode case rotates through copies
  /// of the weights.
  std::function<void()> prepareChecked(const Peer &peer,
                                       const MatmulCase &each);

private:
  std::vector<harness::Tensor> copies;
};

/// Compares a spread of elements with sums in f64: a wrong result has no speed.
/// `y` has the rows from `firstRow` on.
void checkResult(std::string_view contender, const Matmul &problem,
                 const harness::Tensor &y, int64_t firstRow = 0);

} // namespace mc2::bench

#endif // MC2_TOOLS_MC2_BENCH_OPERANDS_H
