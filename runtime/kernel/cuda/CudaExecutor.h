// A call on a card.
#ifndef MC2_RUNTIME_KERNEL_CUDA_CUDAEXECUTOR_H
#define MC2_RUNTIME_KERNEL_CUDA_CUDAEXECUTOR_H

#include "runtime/comm/cuda/CardTransport.h"
#include "runtime/kernel/cuda/Staging.h"

namespace mc2::runtime::cuda {

/// The card of a call whose tensors are all on the host: this thread's, or
/// MC2_CUDA_DEVICE, or else `localRank` or the launcher's, modulo the cards.
int defaultCard(std::optional<int> localRank = std::nullopt);

/// The card of a call. Fails unless each tensor is where its flags say, and all
/// that are on a card are on that one. `comm` may be null.
Card &chooseCard(std::string_view op, std::span<const Parameter> parameters,
                 Tensors tensors, Communicator *comm,
                 std::optional<int> localRank);

class CudaExecutor final : public Executor {
public:
  /// `comm` is null unless the kernel communicates.
  CudaExecutor(Card &card, Communicator *comm);

  Device &device() override { return stream->card(); }
  int multiprocessors() const override {
    return stream->card().multiprocessors();
  }
  Workspace &workspace() override { return stream->workspace(); }
  Transport &transport() override { return *slots; }

  void reset() override;
  void *filledRow(int64_t bits, int64_t elementBytes, int64_t count) override;
  Gather gatherFrom(const mc2_tensor &tensor) override;

  const mc2_buffer *place(std::span<const Parameter> parameters,
                          Tensors tensors, const mc2_buffer *buffers) override {
    return staging.copyIn(*stream, parameters, tensors, buffers);
  }
  void collect() override { staging.copyOut(*stream); }
  void drain() override { stream->drain(); }

  const mc2_rejection *launch(const mc2_launch &launch) override {
    return stream->launch(launch);
  }
  const void *upload(const void *data, int64_t bytes,
                     bool isConstant) override {
    return isConstant ? stream->card().constant(data, bytes)
                      : stream->upload(data, bytes);
  }
  const void *download(const void *data, int64_t bytes) override {
    return stream->download(data, bytes);
  }
  const void *tensorMap(const mc2_tensor_map &map) override {
    return stream->tensorMap(map);
  }

private:
  CardTransport *slots;
  CallStream::Use stream;
  Staging staging;
};

} // namespace mc2::runtime::cuda

#endif // MC2_RUNTIME_KERNEL_CUDA_CUDAEXECUTOR_H
