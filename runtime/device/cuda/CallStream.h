// A caller's CUDA stream, with what its calls keep from one to the next.
#ifndef MC2_RUNTIME_DEVICE_CUDA_CALLSTREAM_H
#define MC2_RUNTIME_DEVICE_CUDA_CALLSTREAM_H

#include "runtime/device/Workspace.h"
#include "runtime/device/cuda/Card.h"

#include <span>

namespace mc2::runtime::cuda {

/// See mc2_set_cuda_stream.
void setThreadStream(int ordinal, StreamHandle stream);
/// The card that this thread has set, if it has.
std::optional<int> threadCard();

/// A thread has one for each stream that it calls on. So the stream's own order
/// protects scratch and uploads, and a call queues nothing but its kernels.
class CallStream {
public:
  /// Returns once `isOver`, or throws. It stands in for waits in the driver,
  /// which no timeout and no failure of another rank could end.
  using Await = std::function<void(const std::function<bool()> &isOver)>;

  /// Spans a call of this thread on `card`, whose context it makes current.
  class Use {
  public:
    explicit Use(Card &card, Await await = {});
    ~Use();
    CallStream &operator*() const { return stream; }
    CallStream *operator->() const { return &stream; }

  private:
    Card::Scope scope;
    CallStream &stream;
    int exceptions = std::uncaught_exceptions();
  };

  explicit CallStream(Card &card);

  Card &card() const { return device; }
  /// The driver gives a destroyed stream's handle to a new one, but not its id.
  uint64_t id() const { return streamId; }
  Workspace &workspace() { return scratch; }
  /// For Workspace: makes `block` a larger one on the card.
  void regrow(DeviceMemory &block, int64_t bytes);

  /// See mc2_context. The result is null unless the kernel has rejected.
  const mc2_rejection *launch(const mc2_launch &launch);
  const std::byte *upload(const void *data, int64_t bytes);
  const std::byte *download(const void *data, int64_t bytes);
  const std::byte *tensorMap(const mc2_tensor_map &map);
  /// For this call, `download` finds these bytes of the card at `host`.
  void mirror(const std::byte *data, const std::byte *host, int64_t bytes) {
    mirrors.push_back({data, host, bytes});
  }
  void forgetMirrors() { mirrors.clear(); }

  /// The source may change once this has returned.
  void copyIn(std::byte *target, const void *source, int64_t bytes);
  /// Returns when the bytes are on the host.
  void copyOut(void *target, const std::byte *source, int64_t bytes);

  void record(EventHandle event);
  /// Waits for the work so far.
  void drain();
  void waitFor(EventHandle event);

private:
  static CallStream &enter(Card &card);
  /// Room in pinned memory that no queued copy uses.
  std::byte *takePinned(int64_t bytes);
  void recycleUploads();

  Card &device;
  const Driver &api = driver();
  StreamHandle stream = nullptr;
  uint64_t streamId = 0;
  Await await;
  std::shared_ptr<OpaqueEvent> drained;
  Workspace scratch;

  /// Copies pass through this ring, since those of pageable memory may block.
  struct Segment {
    DeviceMemory memory;
    /// Recorded when the ring moves on from it.
    std::shared_ptr<OpaqueEvent> left;
  };
  std::array<Segment, 4> ring;
  size_t segment = 0;
  int64_t segmentUsed = 0;

  struct Upload {
    std::vector<std::byte> bytes;
    const std::byte *copy = nullptr;
  };
  /// By the hash of their bytes.
  std::unordered_map<uint64_t, Upload> uploads;
  Workspace uploadBlocks;
  std::span<std::byte> uploadRoom;
  int64_t uploadedBytes = 0;

  struct Mirror {
    const std::byte *data, *host;
    int64_t bytes;
  };
  std::vector<Mirror> mirrors;
  std::vector<std::byte> downloaded;

  std::vector<void *> parameters;
  DeviceMemory rejectionOnCard;
  bool isRejectionZeroed = false;
  mc2_rejection rejection{};
};

} // namespace mc2::runtime::cuda

#endif // MC2_RUNTIME_DEVICE_CUDA_CALLSTREAM_H
