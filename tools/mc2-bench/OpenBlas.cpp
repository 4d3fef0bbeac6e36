#include "tools/mc2-bench/Peers.h"

#include <cblas.h>

namespace mc2::bench {

static std::function<void()> prepare(const Matmul &problem,
                                     const harness::Tensor &y) {
  if (y.type() != MC2_F32)
    return {};
  openblas_set_num_threads(problem.threads);
  auto m = static_cast<int>(y.shape()[0]), n = static_cast<int>(y.shape()[1]);
  auto k = static_cast<int>(problem.w.shape()[0]);
  auto floats = [](const harness::Tensor &tensor) {
    return reinterpret_cast<float *>(tensor.data());
  };
  return [m, n, k, x = floats(problem.x), w = floats(problem.w),
          out = floats(y)] {
    if (m == 1) // As NumPy does: it spares packing the weights.
      cblas_sgemv(CblasRowMajor, CblasTrans, k, n, 1, w, n, x, 1, 0, out, 1);
    else
      cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, m, n, k, 1, x, k,
                  w, n, 0, out, n);
  };
}

Peer openBlas() {
  std::string configuration = openblas_get_config(); // "OpenBLAS 0.3.21 ..."
  size_t start = configuration.find(' ') + 1;
  std::string version =
      configuration.substr(start, configuration.find(' ', start) - start);
  return {"OpenBLAS", version + " (" + openblas_get_corename() + ")", prepare};
}

} // namespace mc2::bench
