// What the peers with the interface of CBLAS share.
#ifndef MC2_TOOLS_MC2_BENCH_BLAS_H
#define MC2_TOOLS_MC2_BENCH_BLAS_H

#include "tools/mc2-bench/Peers.h"

#include <cblas.h>

namespace mc2::bench {

inline float *floatsOf(const harness::Tensor &tensor) {
  return reinterpret_cast<float *>(tensor.data());
}

/// `gemv` may be null.
inline std::function<void()> callOnPlainWeights(const Matmul &problem,
                                                const harness::Tensor &y,
                                                decltype(&cblas_sgemv) gemv,
                                                decltype(&cblas_sgemm) gemm) {
  int m = problem.rows(), n = problem.columns(), k = problem.depth();
  int height = problem.w.shape()[0], width = problem.w.shape()[1];
  bool isTransposed = problem.layout == Layout::NByK;
  return
      [=, x = floatsOf(problem.x), w = floatsOf(problem.w), out = floatsOf(y)] {
        if (m == 1 && gemv) // As NumPy does: it spares packing the weights.
          gemv(CblasRowMajor, isTransposed ? CblasNoTrans : CblasTrans, height,
               width, 1, w, width, x, 1, 0, out, 1);
        else
          gemm(CblasRowMajor, CblasNoTrans,
               isTransposed ? CblasTrans : CblasNoTrans, m, n, k, 1, x, k, w,
               width, 0, out, n);
      };
}

} // namespace mc2::bench

#endif // MC2_TOOLS_MC2_BENCH_BLAS_H
