// A call on the CPU, whose kernels use the caller's memory as it is.
#ifndef MC2_RUNTIME_KERNEL_CPUEXECUTOR_H
#define MC2_RUNTIME_KERNEL_CPUEXECUTOR_H

#include "runtime/comm/Transport.h"
#include "runtime/kernel/Executor.h"

namespace mc2::runtime {

class CpuExecutor final : public Executor {
public:
  /// `comm` may be null.
  CpuExecutor(Workspace &scratch, Communicator *comm)
      : scratch(scratch), slots(comm) {}
  /// It keeps as much scratch as an idle thread may well hold.
  ~CpuExecutor() override { scratch.shrinkTo(64 << 20); }

  Device &device() override { return cpuDevice(); }
  int multiprocessors() const override { return 0; }
  Workspace &workspace() override { return scratch; }
  Transport &transport() override { return slots; }

  void reset() override { scratch.popTo(0); }
  void *filledRow(int64_t bits, int64_t elementBytes, int64_t count) override {
    void *row = scratch.push(count * elementBytes);
    auto fill = [&]<typename Element>(Element value) {
      std::fill_n(static_cast<Element *>(row), count, value);
    };
    if (elementBytes == 8)
      fill(bits);
    else if (elementBytes == 4)
      fill(static_cast<uint32_t>(bits));
    else if (elementBytes == 2)
      fill(static_cast<uint16_t>(bits));
    else
      fill(static_cast<uint8_t>(bits));
    return row;
  }
  Gather gatherFrom(const mc2_tensor &) override { return {}; }

  const mc2_buffer *place(std::span<const Parameter>, Tensors,
                          const mc2_buffer *buffers) override {
    return buffers;
  }
  void collect() override {}
  void drain() override {}

  const mc2_rejection *launch(const mc2_launch &launch) override {
    reject("the GPU kernel {} cannot run on the CPU", launch.entry);
  }
  const void *upload(const void *data, int64_t, bool) override { return data; }
  const void *download(const void *data, int64_t) override { return data; }
  const void *tensorMap(const mc2_tensor_map &) override {
    reject("the CPU has no tensor maps");
  }

private:
  Workspace &scratch;
  HostTransport slots;
};

} // namespace mc2::runtime

#endif // MC2_RUNTIME_KERNEL_CPUEXECUTOR_H
