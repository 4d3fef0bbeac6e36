#include "runtime/device/cuda/CallStream.h"

#include "runtime/support/Error.h"
#include "runtime/support/Hash.h"
#include "runtime/support/Sizes.h"

#include <algorithm>
#include <climits>
#include <cstring>
#include <utility>

namespace mc2::runtime::cuda {

/// Between calls, a thread keeps this much scratch for its latest stream, and
/// as much for all the others together.
static constexpr int64_t keptScratchBytes = int64_t{1} << 30;
static constexpr size_t mostStreamsPerThread = 16;
static constexpr int64_t segmentBytes = 2 << 20;
static constexpr int64_t uploadBlockBytes = 1 << 20;
static constexpr int64_t keptUploadBytes = 4 << 20;
/// What the host spends on an upload's entry, whatever its size.
static constexpr int64_t uploadEntryBytes = 128;

namespace {

struct ThreadState {
  std::optional<int> ordinal;
  StreamHandle handle = nullptr;
  bool isInCall = false;
  /// The latest comes first.
  std::vector<std::unique_ptr<CallStream>> streams;
};

} // namespace

static ThreadState &threadState() {
  thread_local ThreadState state;
  return state;
}

void setThreadStream(int ordinal, StreamHandle stream) {
  if (ordinal != -1)
    Card::at(ordinal);
  threadState().ordinal = ordinal == -1 ? std::nullopt : std::optional(ordinal);
  threadState().handle = ordinal == -1 ? nullptr : stream;
}

std::optional<int> threadCard() { return threadState().ordinal; }

static void refuseCapture(StreamHandle stream) {
  int status = 0;
  Result result = driver().cuStreamIsCapturing(stream, &status);
  if (result == Result::StreamCaptureImplicit || status != 0)
    fail(MC2_NOT_SUPPORTED,
         "{} is being captured into a CUDA graph, which mc2 does not support: "
         "a replay would use scratch and tables that later calls have reused",
         status != 0 ? "the stream"
                     : "a stream that the legacy stream waits for");
  check(result, "use the CUDA stream");
}

CallStream::CallStream(Card &card)
    : device(card), drained(card.createEvent()),
      scratch(std::bind_front(&CallStream::regrow, this)),
      uploadBlocks(std::bind_front(&CallStream::regrow, this)) {}

CallStream &CallStream::enter(Card &card) {
  ThreadState &state = threadState();
  if (state.isInCall)
    reject("a call on cuda was made while this thread was inside another");
  refuseCapture(state.handle);
  unsigned long long id = 0;
  check(driver().cuStreamGetId(state.handle, &id), "use the CUDA stream");

  auto &streams = state.streams;
  auto found = std::ranges::find_if(streams, [&](const auto &each) {
    return &each->device == &card && each->streamId == id;
  });
  if (found == streams.end()) {
    if (streams.size() == mostStreamsPerThread)
      streams.pop_back();
    found = streams.insert(streams.end(), std::make_unique<CallStream>(card));
  }
  if (found != streams.begin()) {
    std::rotate(streams.begin(), found, found + 1);
    int64_t room = keptScratchBytes;
    for (const auto &other : std::span(streams).subspan(1)) {
      other->scratch.shrinkTo(room);
      room -= other->scratch.reservedBytes();
    }
  }
  CallStream &own = *streams.front();
  own.stream = state.handle;
  own.streamId = id;
  own.recycleUploads();
  state.isInCall = true;
  return own;
}

CallStream::Use::Use(Card &card, Await await)
    : scope(card), stream(enter(card)) {
  stream.await = std::move(await);
}

CallStream::Use::~Use() {
  if (stream.await && std::uncaught_exceptions() > exceptions)
    stream.device.abandon(stream.stream);
  stream.await = nullptr;
  stream.mirrors.clear();
  stream.scratch.shrinkTo(keptScratchBytes);
  threadState().isInCall = false;
}

void CallStream::regrow(DeviceMemory &block, int64_t bytes) {
  if (block.data())
    drain();
  block = {};
  block = device.allocate(bytes, MemoryUse::Scratch);
}

//===----------------------------------------------------------------------===//
// Waits
//===----------------------------------------------------------------------===//

void CallStream::record(EventHandle event) {
  check(api.cuEventRecord(event, stream), "record a CUDA event");
}

void CallStream::waitFor(EventHandle event) {
  if (await)
    await([event] { return isReached(event); });
  else
    check(api.cuEventSynchronize(event), "finish the work on the CUDA device");
}

void CallStream::drain() {
  record(drained.get());
  waitFor(drained.get());
}

//===----------------------------------------------------------------------===//
// Copies
//===----------------------------------------------------------------------===//

std::byte *CallStream::takePinned(int64_t bytes) {
  if (segmentUsed + bytes > segmentBytes) {
    if (!ring[segment].left)
      ring[segment].left = device.createEvent();
    record(ring[segment].left.get());
    size_t next = (segment + 1) % ring.size();
    if (ring[next].left)
      waitFor(ring[next].left.get());
    segment = next;
    segmentUsed = 0;
  }
  if (!ring[segment].memory.data())
    ring[segment].memory = device.allocatePinned(segmentBytes);
  return ring[segment].memory.data() +
         std::exchange(segmentUsed, segmentUsed + roundUp(bytes, 64));
}

void CallStream::copyIn(std::byte *target, const void *source, int64_t bytes) {
  for (int64_t done = 0; done < bytes; done += segmentBytes) {
    int64_t part = std::min(segmentBytes, bytes - done);
    std::byte *pinned = takePinned(part);
    std::memcpy(pinned, static_cast<const std::byte *>(source) + done, part);
    check(api.cuMemcpyAsync(target + done, pinned, part, stream),
          "copy to the CUDA device");
  }
}

void CallStream::copyOut(void *target, const std::byte *source, int64_t bytes) {
  for (int64_t done = 0; done < bytes; done += segmentBytes) {
    int64_t part = std::min(segmentBytes, bytes - done);
    std::byte *pinned = takePinned(part);
    check(api.cuMemcpyAsync(pinned, source + done, part, stream),
          "copy from the CUDA device");
    drain();
    std::memcpy(static_cast<std::byte *>(target) + done, pinned, part);
  }
}

void CallStream::recycleUploads() {
  if (uploadedBytes <= keptUploadBytes)
    return;
  uploads.clear();
  uploadRoom = {};
  uploadedBytes = 0;
  uploadBlocks.shrinkTo(4 * keptUploadBytes);
}

const std::byte *CallStream::upload(const void *data, int64_t bytes) {
  std::span content(static_cast<const std::byte *>(data), bytes);
  uint64_t hash = hashOf(content);
  if (auto known = uploads.find(hash);
      known != uploads.end() && std::ssize(known->second.bytes) == bytes &&
      (bytes == 0 || std::memcmp(known->second.bytes.data(), data, bytes) == 0))
    return known->second.copy;

  int64_t padded = roundUp(std::max<int64_t>(bytes, 1), alignof(TensorMap));
  if (std::ssize(uploadRoom) < padded) {
    int64_t blockBytes = std::max(padded, uploadBlockBytes);
    uploadRoom = {uploadBlocks.push(blockBytes),
                  static_cast<size_t>(blockBytes)};
  }
  std::byte *copy = uploadRoom.data();
  uploadRoom = uploadRoom.subspan(padded);
  uploadedBytes += padded + uploadEntryBytes;
  copyIn(copy, data, bytes);
  uploads[hash] = {{content.begin(), content.end()}, copy};
  return copy;
}

const std::byte *CallStream::tensorMap(const mc2_tensor_map &map) {
  device.requireHopper();
  constexpr unsigned rank = 3;
  std::array<uint64_t, rank> sizes{}, strideBytes{};
  std::array<uint32_t, rank> box{}, steps{1, 1, 1};
  std::ranges::copy(map.sizes, sizes.begin());
  std::ranges::copy(map.box, box.begin());
  std::ranges::transform(map.strides, strideBytes.begin(), [](int64_t words) {
    return words * sizeof(uint32_t);
  });
  TensorMap encoded{};
  check(api.cuTensorMapEncodeTiled(
            &encoded, tensorMapWords, rank, map.data, sizes.data(),
            strideBytes.data(), box.data(), steps.data(), /*interleave=*/0,
            map.is_swizzled ? tensorMapSwizzle128 : 0, tensorMapPromotion128,
            /*fill=*/0),
        "describe a matrix to the card's copy engine");
  return upload(&encoded, sizeof encoded);
}

const std::byte *CallStream::download(const void *data, int64_t bytes) {
  const auto *first = static_cast<const std::byte *>(data);
  std::less_equal<> isUpTo;
  for (const Mirror &each : mirrors)
    if (isUpTo(each.data, first) &&
        isUpTo(first + bytes, each.data + each.bytes))
      return each.host + (first - each.data);
  // Null would tell a kernel that this has failed.
  downloaded.resize(std::max<int64_t>(bytes, 1));
  copyOut(downloaded.data(), first, bytes);
  return downloaded.data();
}

//===----------------------------------------------------------------------===//
// Kernels
//===----------------------------------------------------------------------===//

const mc2_rejection *CallStream::launch(const mc2_launch &launch) {
  if (launch.blocks <= 0)
    return nullptr;
  if (launch.blocks > INT_MAX)
    reject("the kernel {} needs {} blocks, but a launch has at most {}",
           launch.entry, launch.blocks, INT_MAX);
  FunctionHandle function = device.findLoaded(launch);
  if (!function) {
    // Loading may wait for the card inside the driver.
    if (await)
      drain();
    function = device.load(launch);
  }

  parameters.clear();
  for (const uint64_t &argument :
       std::span(launch.arguments, launch.argument_count))
    parameters.push_back(const_cast<uint64_t *>(&argument));
  std::byte *verdict = nullptr;
  if (launch.can_reject) {
    if (!rejectionOnCard.data())
      rejectionOnCard = device.allocate(sizeof rejection, MemoryUse::Tensor);
    verdict = rejectionOnCard.data();
    if (!std::exchange(isRejectionZeroed, false))
      check(api.cuMemsetD8Async(verdict, 0, sizeof rejection, stream),
            "fill CUDA memory");
    parameters.push_back(static_cast<void *>(&verdict));
  }

  if (Result result = api.cuLaunchKernel(
          function, launch.blocks, 1, 1, launch.threads, 1, 1,
          launch.shared_bytes, stream, parameters.data(), nullptr);
      result != Result::Success)
    failWith(result,
             fmt::format("launch the kernel {} with {} blocks of {} threads on "
                         "{}",
                         launch.entry, launch.blocks, launch.threads,
                         device.name()));
  if (!verdict)
    return nullptr;
  copyOut(&rejection, verdict, sizeof rejection);
  isRejectionZeroed = !rejection.message;
  return rejection.message ? &rejection : nullptr;
}

} // namespace mc2::runtime::cuda
