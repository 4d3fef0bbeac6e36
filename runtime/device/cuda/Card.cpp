#include "runtime/device/cuda/Card.h"

#include "runtime/device/cuda/CudaQueue.h"
#include "runtime/support/Error.h"
#include "runtime/support/Sizes.h"

#include <bit>
#include <cstring>
#include <thread>

namespace mc2::runtime {

Device &cudaDevice(int ordinal) { return cuda::Card::at(ordinal); }

namespace cuda {

using namespace std::chrono_literals;

static int deviceAt(int ordinal) {
  if (ordinal < 0 || ordinal >= driver().deviceCount)
    reject("there is no CUDA device {}: the driver finds {}", ordinal,
           driver().deviceCount);
  int device = 0;
  check(driver().cuDeviceGet(&device, ordinal), "find a CUDA device");
  return device;
}

CardProperties propertiesOf(int ordinal) {
  int device = deviceAt(ordinal);
  auto get = [&](DeviceAttribute attribute) {
    int value = 0;
    check(driver().cuDeviceGetAttribute(&value, attribute, device),
          "examine a CUDA device");
    return value;
  };
  std::array<char, 256> name{};
  check(driver().cuDeviceGetName(name.data(), name.size() - 1, device),
        "examine a CUDA device");
  return {name.data(),
          10 * get(DeviceAttribute::ComputeCapabilityMajor) +
              get(DeviceAttribute::ComputeCapabilityMinor),
          get(DeviceAttribute::MultiprocessorCount)};
}

Card::Card(int ordinal)
    : number(ordinal), device(deviceAt(ordinal)),
      properties(propertiesOf(ordinal)) {
  if (properties.capability < leastCapability)
    fail(MC2_NOT_SUPPORTED,
         "{} is sm_{}, but the target cuda needs sm_{} or later", name(),
         properties.capability, leastCapability);
  check(driver().cuDevicePrimaryCtxRetain(&context, device),
        "make a context on " + name());
  ownStream = createStream();
}

Card &Card::at(int ordinal) {
  driver(); // A forked child fails here, before it could find the lock held.
  // Never destroyed: other threads may be in a call while the process exits.
  static auto &mutex = *new std::mutex;
  static auto &cards = *new std::map<int, std::unique_ptr<Card>>;
  std::scoped_lock lock(mutex);
  std::unique_ptr<Card> &card = cards[ordinal];
  if (!card)
    card.reset(new Card(ordinal));
  return *card;
}

void Card::requireHopper() const {
  if (properties.capability != hopperCapability)
    fail(MC2_NOT_SUPPORTED,
         "the order tensor_cores needs a card of sm_90 (Hopper), but {} is "
         "sm_{}; the default order runs on it",
         name(), properties.capability);
}

Card::Scope::Scope(const Card &card) : api(driver()) {
  check(api.cuCtxPushCurrent(card.context), "enter a CUDA context");
}

Card::Scope::~Scope() {
  ContextHandle popped = nullptr;
  api.cuCtxPopCurrent(&popped);
}

std::string Card::name() const {
  return fmt::format("CUDA device {} ({})", number, properties.name);
}

//===----------------------------------------------------------------------===//
// Resources
//===----------------------------------------------------------------------===//

template <typename T, typename Free>
std::shared_ptr<T> Card::own(T *resource, bool waitsForCard, Free free) {
  // Failures are dropped: they come from a card that has faulted, which the
  // next call reports, or from a driver that is shutting down.
  return {resource, [=, this](T *owned) {
            if (!isDriverUsable())
              return;
            const Driver &api = driver();
            ContextHandle popped = nullptr;
            if (api.cuCtxPushCurrent(context) != Result::Success)
              return;
            if (!waitsForCard) {
              free(owned);
            } else if (!isStuck()) {
              api.cuCtxSynchronize();
              free(owned);
            }
            api.cuCtxPopCurrent(&popped);
          }};
}

DeviceMemory Card::allocate(int64_t bytes, MemoryUse use) {
  Scope scope(*this);
  // Scratch that grows a little in each call, as with a cache of keys, would
  // otherwise wait for the card each time.
  if (use == MemoryUse::Scratch)
    bytes = roundUp(bytes,
                    std::max<int64_t>(1, std::bit_floor<uint64_t>(bytes) / 4));
  void *block = nullptr;
  if (Result result = driver().cuMemAlloc(&block, std::max<int64_t>(bytes, 1));
      result != Result::Success) {
    size_t free = 0, total = 0;
    bool isKnown = driver().cuMemGetInfo(&free, &total) == Result::Success;
    failWith(result,
             fmt::format(
                 "allocate {} bytes on {}{}", bytes, name(),
                 isKnown ? fmt::format(", where {} of {} are free", free, total)
                         : ""));
  }
  DeviceMemory memory(
      own(static_cast<std::byte *>(block), true, driver().cuMemFree), bytes);
  if (use == MemoryUse::Resident)
    fill(block, std::byte{0}, bytes);
  return memory;
}

DeviceMemory Card::allocatePinned(int64_t bytes) {
  Scope scope(*this);
  void *block = nullptr;
  if (Result result = driver().cuMemHostAlloc(&block, bytes, 0);
      result != Result::Success)
    failWith(result, fmt::format("pin {} bytes for {}", bytes, name()));
  return {own(static_cast<std::byte *>(block), true, driver().cuMemFreeHost),
          bytes};
}

std::shared_ptr<OpaqueStream> Card::createStream() {
  Scope scope(*this);
  StreamHandle stream = nullptr;
  check(driver().cuStreamCreate(&stream, streamNonBlocking),
        "create a CUDA stream");
  return own(stream, false, driver().cuStreamDestroy);
}

std::shared_ptr<OpaqueEvent> Card::createEvent() {
  Scope scope(*this);
  EventHandle event = nullptr;
  check(driver().cuEventCreate(&event, eventDisableTiming),
        "create a CUDA event");
  return own(event, false, driver().cuEventDestroy);
}

std::unique_ptr<Queue> Card::createQueue() { return createCudaQueue(*this); }

void Card::enableAccessTo(const Card &owner) {
  if (&owner == this)
    return;
  Scope scope(*this);
  int isPossible = 0;
  std::string action = fmt::format("let {} read {}", name(), owner.name());
  check(driver().cuDeviceCanAccessPeer(&isPossible, device, owner.device),
        action);
  if (!isPossible)
    fail(MC2_NOT_SUPPORTED, "cannot {}: they have no peer access", action);
  if (Result result = driver().cuCtxEnablePeerAccess(owner.context, 0);
      result != Result::PeerAccessAlreadyEnabled)
    check(result, action);
}

std::shared_ptr<std::byte> Card::open(const IpcHandle &handle) {
  Scope scope(*this);
  void *block = nullptr;
  check(driver().cuIpcOpenMemHandle(&block, handle, ipcLazyEnablePeerAccess),
        "open an IPC handle on " + name());
  return own(static_cast<std::byte *>(block), true,
             driver().cuIpcCloseMemHandle);
}

//===----------------------------------------------------------------------===//
// Copies
//===----------------------------------------------------------------------===//

void Card::copy(void *target, const void *source, size_t bytes) {
  if (bytes == 0 || target == source)
    return;
  // The driver leaves overlapping copies undefined.
  auto to = reinterpret_cast<uintptr_t>(target);
  auto from = reinterpret_cast<uintptr_t>(source);
  if (to < from + bytes && from < to + bytes) {
    DeviceMemory between = allocate(bytes, MemoryUse::Tensor);
    copy(between.data(), source, bytes);
    return copy(target, between.data(), bytes);
  }
  Scope scope(*this);
  check(driver().cuMemcpyAsync(target, source, bytes, ownStream.get()),
        "copy with CUDA");
  check(driver().cuStreamSynchronize(ownStream.get()), "copy with CUDA");
}

void Card::fill(void *target, std::byte value, size_t bytes) {
  if (bytes == 0)
    return;
  Scope scope(*this);
  check(driver().cuMemsetD8Async(target, std::to_integer<unsigned char>(value),
                                 bytes, ownStream.get()),
        "fill CUDA memory");
  check(driver().cuStreamSynchronize(ownStream.get()), "fill CUDA memory");
}

const std::byte *Card::constant(const void *data, int64_t bytes) {
  auto find = [&]() -> const std::byte * {
    std::scoped_lock lock(tables);
    auto found = constants.find({data, bytes});
    return found == constants.end() ? nullptr : found->second.data();
  };
  if (const std::byte *known = find())
    return known;
  std::scoped_lock making(filling);
  if (const std::byte *known = find())
    return known;
  DeviceMemory memory = allocate(bytes, MemoryUse::Tensor);
  copy(memory.data(), data, bytes);
  std::scoped_lock lock(tables);
  return (constants[{data, bytes}] = std::move(memory)).data();
}

const Card::Row &Card::filledRow(int64_t bits, int64_t elementBytes,
                                 int64_t count) {
  // Rows are never freed, since any stream may be reading them. With powers of
  // two, they take at most twice the longest.
  auto length = static_cast<int64_t>(std::bit_ceil<uint64_t>(count));
  std::array key{bits, elementBytes, length};
  if (std::scoped_lock lock(tables); rows.contains(key))
    return rows.at(key);
  Row row{allocate(length * elementBytes, MemoryUse::Tensor),
          std::vector<std::byte>(length * elementBytes)};
  for (int64_t index = 0; index < length; ++index)
    std::memcpy(&row.bytes[index * elementBytes], &bits, elementBytes);
  copy(row.memory.data(), row.bytes.data(), row.bytes.size());
  std::scoped_lock lock(tables);
  return rows.try_emplace(key, std::move(row)).first->second;
}

//===----------------------------------------------------------------------===//
// Kernels
//===----------------------------------------------------------------------===//

FunctionHandle Card::findLoaded(const mc2_launch &launch) {
  std::scoped_lock lock(tables);
  auto found = functions.find(launch.ptx);
  return found != functions.end() &&
                 found->second.sharedBytes >= launch.shared_bytes
             ? found->second.handle
             : nullptr;
}

FunctionHandle Card::compile(const mc2_launch &launch) const {
  if (std::strstr(launch.ptx, "\n.target sm_90a\n"))
    requireHopper();
  std::array<char, 1024> log{};
  std::array options{JitOption::ErrorLog, JitOption::ErrorLogBytes};
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  auto *logBytes = reinterpret_cast<void *>(log.size() - 1);
  std::array<void *, 2> values{log.data(), logBytes};
  ModuleHandle module = nullptr;
  Result result = driver().cuModuleLoadDataEx(
      &module, launch.ptx, options.size(), options.data(), values.data());
  if (result == Result::UnsupportedPtxVersion)
    fail(MC2_NOT_SUPPORTED,
         "NVIDIA's driver, for CUDA {}, is too old for the PTX of {}; update "
         "the driver",
         describeVersion(driver().version), launch.entry);
  if (result != Result::Success)
    fail(result == Result::OutOfMemory ? MC2_OUT_OF_MEMORY : MC2_SYSTEM_ERROR,
         "cannot load the kernel {} on {}: {}{}{}", launch.entry, name(),
         describe(result), log.front() ? ": " : "", log.data());
  FunctionHandle function = nullptr;
  check(driver().cuModuleGetFunction(&function, module, launch.entry),
        fmt::format("find the kernel {} in its PTX", launch.entry));
  return function;
}

FunctionHandle Card::load(const mc2_launch &launch) {
  Scope scope(*this);
  std::scoped_lock making(filling);
  Function function;
  if (std::scoped_lock lock(tables); functions.contains(launch.ptx))
    function = functions.at(launch.ptx);
  if (!function.handle)
    function.handle = compile(launch);
  // Without this, static and dynamic shared memory together end at 48 KB.
  Result result = Result::Success;
  if (launch.shared_bytes > function.sharedBytes)
    result = driver().cuFuncSetAttribute(
        function.handle, FunctionAttribute::MaxDynamicSharedBytes,
        static_cast<int>(launch.shared_bytes));
  if (result == Result::Success)
    function.sharedBytes = std::max(function.sharedBytes, launch.shared_bytes);
  std::scoped_lock lock(tables);
  functions[launch.ptx] = function;
  check(result,
        fmt::format("give the kernel {} {} bytes of shared memory on {}",
                    launch.entry, launch.shared_bytes, name()));
  return function.handle;
}

//===----------------------------------------------------------------------===//
// Waits
//===----------------------------------------------------------------------===//

bool isReached(EventHandle event) {
  Result result = driver().cuEventQuery(event);
  if (result != Result::NotReady)
    check(result, "finish the work on the CUDA device");
  return result == Result::Success;
}

void Card::synchronize() {
  Scope scope(*this);
  check(driver().cuCtxSynchronize(), "finish the work on " + name());
}

void Card::abandon(StreamHandle stream) noexcept {
  try {
    Scope scope(*this);
    std::shared_ptr<OpaqueEvent> event = createEvent();
    check(driver().cuEventRecord(event.get(), stream), "record a CUDA event");
    std::scoped_lock lock(tables);
    abandoned.push_back({std::move(event), Clock::now() + 1s});
  } catch (...) { // NOLINT(bugprone-empty-catch)
    // A card that has faulted answers at once, and so is not stuck.
  }
}

bool Card::isStuck() {
  for (;; std::this_thread::sleep_for(1ms)) {
    std::scoped_lock lock(tables);
    std::erase_if(abandoned, [](const Abandoned &work) {
      return driver().cuEventQuery(work.event.get()) != Result::NotReady;
    });
    if (abandoned.empty() || abandoned.front().deadline < Clock::now())
      return !abandoned.empty();
  }
}

} // namespace cuda
} // namespace mc2::runtime
