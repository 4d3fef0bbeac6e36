#include "tools/mc2-bench/Blas.h"

namespace mc2::bench {

static std::function<void()> prepare(const Matmul &problem,
                                     const harness::Tensor &y) {
  if (y.type() != MC2_F32)
    return {};
  openblas_set_num_threads(problem.threads);
  return callOnPlainWeights(problem, y, cblas_sgemv, cblas_sgemm);
}

Peer openBlas() {
  std::string configuration = openblas_get_config(); // "OpenBLAS 0.3.21 ..."
  size_t start = configuration.find(' ') + 1;
  std::string version =
      configuration.substr(start, configuration.find(' ', start) - start);
  return {"OpenBLAS", version + " (" + openblas_get_corename() + ")", prepare};
}

} // namespace mc2::bench
