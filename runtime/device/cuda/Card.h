// A CUDA device, through its primary context, which frameworks use too.
#ifndef MC2_RUNTIME_DEVICE_CUDA_CARD_H
#define MC2_RUNTIME_DEVICE_CUDA_CARD_H

#include "abi/kernel_abi.h"
#include "runtime/device/Device.h"
#include "runtime/device/cuda/Driver.h"

#include <map>
#include <mutex>
#include <unordered_map>
#include <vector>

namespace mc2::runtime::cuda {

struct CardProperties {
  std::string name;
  /// 90 stands for sm_90.
  int capability, multiprocessors;
};
/// This makes no context, and takes cards that are too old as well.
CardProperties propertiesOf(int ordinal);

inline constexpr int leastCapability = 80, hopperCapability = 90;

/// Any thread may use it. It lasts as long as the process.
class Card final : public Device {
public:
  /// Fails if there is no such card, or if it cannot run our kernels.
  static Card &at(int ordinal);
  /// Fails unless the card's tensor cores are those that their order models.
  void requireHopper() const;

  /// The card's context is the thread's current one while this lives.
  class Scope {
  public:
    explicit Scope(const Card &card);
    ~Scope();
    Scope(const Scope &) = delete;
    Scope &operator=(const Scope &) = delete;

  private:
    const Driver &api;
  };

  int ordinal() const { return number; }
  int multiprocessors() const { return properties.multiprocessors; }
  /// "CUDA device 0 (NVIDIA H100)".
  std::string name() const;

  /// The memory is aligned to 256 bytes. Freeing it waits for the card.
  DeviceMemory allocate(int64_t bytes, MemoryUse use) override;
  std::unique_ptr<Queue> createQueue() override;
  void copy(void *target, const void *source, size_t bytes) override;
  void fill(void *target, std::byte value, size_t bytes) override;

  /// Memory of the host that the card copies to and from while the host goes
  /// on.
  DeviceMemory allocatePinned(int64_t bytes);
  /// These wait for no other stream, not even the legacy one.
  std::shared_ptr<OpaqueStream> createStream();
  std::shared_ptr<OpaqueEvent> createEvent();

  /// Lets this card's kernels read the memory of `owner`.
  void enableAccessTo(const Card &owner);
  /// Maps memory of another process.
  std::shared_ptr<std::byte> open(const IpcHandle &handle);

  /// Null until load() has been called for it.
  FunctionHandle findLoaded(const mc2_launch &launch);
  FunctionHandle load(const mc2_launch &launch);

  /// A copy of bytes that never change or go away.
  const std::byte *constant(const void *data, int64_t bytes);
  /// At least `count` elements with these bits, on the card and on the host.
  struct Row {
    DeviceMemory memory;
    std::vector<std::byte> bytes;
  };
  const Row &filledRow(int64_t bits, int64_t elementBytes, int64_t count);

  /// Waits for the work of all streams.
  void synchronize();
  /// A failed call leaves its work on `stream` behind. If that never ends,
  /// memory is leaked from then on, since freeing it would wait for ever.
  void abandon(StreamHandle stream) noexcept;
  bool isStuck();

private:
  explicit Card(int ordinal);
  /// Calls `free` when the last owner of `resource` goes.
  template <typename T, typename Free>
  std::shared_ptr<T> own(T *resource, bool waitsForCard, Free free);
  FunctionHandle compile(const mc2_launch &launch) const;

  int number, device = 0;
  CardProperties properties;
  ContextHandle context = nullptr;
  /// For copies that wait for no queue.
  std::shared_ptr<OpaqueStream> ownStream;

  /// `filling` is held while an entry is made, and `tables` only briefly.
  std::mutex filling, tables;
  struct Function {
    FunctionHandle handle = nullptr;
    int64_t sharedBytes = 0;
  };
  std::unordered_map<const char *, Function> functions;
  std::map<std::pair<const void *, int64_t>, DeviceMemory> constants;
  /// By bits, the size of an element, and the count.
  std::map<std::array<int64_t, 3>, Row> rows;
  struct Abandoned {
    std::shared_ptr<OpaqueEvent> event;
    Clock::time_point deadline;
  };
  std::vector<Abandoned> abandoned;
};

/// Whether the work before the event has finished. Fails if the card has.
bool isReached(EventHandle event);

} // namespace mc2::runtime::cuda

#endif // MC2_RUNTIME_DEVICE_CUDA_CARD_H
