#include "tools/mc2-gpu-check/TensorCores.h"

#include "runtime/comm/collectives/Collectives.h"
#include "runtime/kernel/cuda/CudaExecutor.h"

namespace mc2::checks {

using namespace runtime;

void skipWithoutTensorCores(const Rank &rank) {
  constexpr int32_t hopper = 90;
  int32_t own = 0, other = 0;
  if (rank.target == cudaTarget)
    own = cuda::propertiesOf(cuda::defaultCard(rank.comm.rank())).capability;
  if (own == hopper)
    own = 0;
  allReduce(rank.comm, &own, &other, 1, MC2_I32, MC2_MAX);
  if (other != 0)
    throw Skipped(fmt::format("the order tensor_cores needs compute capability "
                              "9.0, but the card has {}.{}",
                              other / 10, other % 10));
}

} // namespace mc2::checks
