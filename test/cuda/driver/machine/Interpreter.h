// Runs a launch: a block at a time, and in it a warp at a time, until that warp
// reaches a barrier or stalls.
#ifndef MC2_TEST_CUDA_DRIVER_MACHINE_INTERPRETER_H
#define MC2_TEST_CUDA_DRIVER_MACHINE_INTERPRETER_H

#include "test/cuda/driver/machine/DeviceMemory.h"
#include "test/cuda/driver/machine/Kernel.h"

namespace standin {

struct Launch {
  unsigned blocks, threads, dynamicSharedBytes;
  /// A bit for each card whose memory the kernel may use.
  uint64_t cards;
  std::vector<uint64_t> arguments;
};

/// A fault's message names the kernel, the line, the block and the thread.
void run(const Kernel &kernel, const Launch &launch, DeviceMemory &memory);

} // namespace standin

#endif // MC2_TEST_CUDA_DRIVER_MACHINE_INTERPRETER_H
