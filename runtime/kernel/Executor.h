// What differs between a call on the CPU and one on a GPU.
#ifndef MC2_RUNTIME_KERNEL_EXECUTOR_H
#define MC2_RUNTIME_KERNEL_EXECUTOR_H

#include "mc2/runtime.h"
#include "runtime/device/Workspace.h"
#include "runtime/kernel/Manifest.h"

namespace mc2::runtime {

class Transport;

using Tensors = std::span<const mc2_tensor *const>;

/// One lives for each call. Addresses are in the memory that kernels work in.
class Executor {
public:
  virtual ~Executor() = default;

  virtual Device &device() = 0;
  /// The multiprocessors of a GPU, and 0 for the CPU.
  virtual int multiprocessors() const = 0;
  virtual Workspace &workspace() = 0;
  /// Only for a kernel that communicates.
  virtual Transport &transport() = 0;

  /// Forgets the scratch and the tensors of an earlier run of this call.
  virtual void reset() = 0;
  /// `count` elements with these bits, which the kernel only reads.
  virtual void *filledRow(int64_t bits, int64_t elementBytes,
                          int64_t count) = 0;
  /// How the host reads `tensor`; empty if it is in the host's memory.
  virtual Gather gatherFrom(const mc2_tensor &tensor) = 0;

  /// Turns the buffers of `tensors` into ones that the kernel can reach.
  virtual const mc2_buffer *place(std::span<const Parameter> parameters,
                                  Tensors tensors,
                                  const mc2_buffer *buffers) = 0;
  /// Puts the results where `place` found them.
  virtual void collect() = 0;
  /// Waits for the kernels so far.
  virtual void drain() = 0;

  // See mc2_context. `launch` returns null unless the kernel has rejected.
  virtual const mc2_rejection *launch(const mc2_launch &launch) = 0;
  virtual const void *upload(const void *data, int64_t bytes,
                             bool isConstant) = 0;
  virtual const void *download(const void *data, int64_t bytes) = 0;
  virtual const void *tensorMap(const mc2_tensor_map &map) = 0;
};

} // namespace mc2::runtime

#endif // MC2_RUNTIME_KERNEL_EXECUTOR_H
