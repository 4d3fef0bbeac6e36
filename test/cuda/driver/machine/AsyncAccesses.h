// The last accesses of tensor copies and wgmmas to a block's shared memory.
// They take effect at once here, but count as running for each thread whose
// clock has not seen them finish. Barriers alone therefore do not order them.
#ifndef MC2_TEST_CUDA_DRIVER_MACHINE_ASYNCACCESSES_H
#define MC2_TEST_CUDA_DRIVER_MACHINE_ASYNCACCESSES_H

#include "test/cuda/driver/machine/Races.h"

namespace standin {

/// Copies and wgmmas move aligned pieces of this size.
constexpr unsigned chunkBytes = 16;

/// A copy has finished once its mbarrier has completed that many phases.
struct Copy {
  unsigned mbarrier = 0;
  uint32_t phases = 0;
  int line = 0;
};

class AsyncAccesses {
public:
  AsyncAccesses(uint64_t sharedBytes, unsigned warps);

  /// Fails if the access races with a copy or a wgmma.
  void check(Access kind, uint64_t address, const Clock &known) const;
  bool isCopied(uint64_t address) const {
    return copies[address / chunkBytes].phases > 0;
  }

  void recordCopy(uint64_t address, Copy copy) {
    copies[address / chunkBytes] = copy;
  }
  /// `count` is that of the warp's wgmmas, with this one.
  void recordWgmma(uint64_t address, unsigned warp, uint32_t count) {
    wgmmas[address / chunkBytes * warps + warp] = count;
  }

private:
  unsigned warps;
  std::vector<Copy> copies;
  std::vector<uint32_t> wgmmas;
};

} // namespace standin

#endif // MC2_TEST_CUDA_DRIVER_MACHINE_ASYNCACCESSES_H
