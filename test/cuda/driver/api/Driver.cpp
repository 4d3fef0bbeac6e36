#include "test/cuda/driver/api/Driver.h"

#include <atomic>
#include <cstdlib>
#include <mutex>
#include <unistd.h>

namespace standin {
namespace {

int64_t variable(const char *name, int64_t otherwise) {
  const char *text = std::getenv(name);
  return text ? std::strtoll(text, nullptr, 10) : otherwise;
}

std::mutex lock;
/// This is never destroyed, since other threads may outlive `main`.
Driver *driver = nullptr;
/// The process that has initialised the driver. A forked child cannot use it.
std::atomic<int> owner = 0;

} // namespace

Settings::Settings()
    : cards(variable("STANDIN_CARDS", 1)),
      driverVersion(variable("STANDIN_DRIVER_VERSION", 13000)),
      capability(variable("STANDIN_CAPABILITY", 90)),
      multiprocessors(variable("STANDIN_MULTIPROCESSORS", 2)),
      memoryBytes(variable("STANDIN_MEMORY_BYTES", int64_t(8) << 30)),
      log(std::getenv("STANDIN_LOG")) {}

int Settings::maxSharedBytes() const {
  if (capability == 90 || capability == 100)
    return 227 << 10;
  return capability == 80 ? 163 << 10 : capability > 80 ? 99 << 10 : 64 << 10;
}

Driver::Driver() : memory(settings.memoryBytes) {
  for (int device = 0; device < settings.cards; ++device) {
    allStreams.push_back(std::make_shared<Stream>(device, true));
    contexts.push_back({.device = device, .defaultStream = allStreams.back()});
  }
}

Context &Driver::contextOf(int device) {
  if (device < 0 || device >= settings.cards)
    throw Fault{Result::InvalidDevice};
  return contexts[device];
}

Context &Driver::current() {
  if (contextStack().empty() || contextStack().back()->references == 0)
    fail(Result::InvalidContext, "the thread has no current context");
  Context &context = *contextStack().back();
  if (context.failure != Result::Success)
    throw Fault{context.failure};
  return context;
}

Stream &Driver::streamFor(Stream *handle) {
  // The handles 1 and 2 are the legacy and the per-thread default stream. They
  // are one stream here.
  if (reinterpret_cast<uintptr_t>(handle) <= 2) {
    Stream &stream = *current().defaultStream;
    for (const std::shared_ptr<Stream> &other : allStreams)
      if (other->isBlocking && other->device == stream.device)
        stream.waitFor(other->mark());
    return stream;
  }
  Stream &stream = *streams.at(handle);
  if (stream.isBlocking)
    stream.waitFor(contexts[stream.device].defaultStream->mark());
  return stream;
}

void Driver::synchronize() {
  for (const std::shared_ptr<Stream> &stream : allStreams)
    if (stream->device == current().device)
      stream->mark().reach();
  std::erase_if(allStreams, [](const std::shared_ptr<Stream> &stream) {
    return stream.use_count() == 1 && stream->isIdle();
  });
}

const std::pair<const uint64_t, PinnedMemory> *
Driver::findPinned(uint64_t address) const {
  auto block = pinned.upper_bound(address);
  if (block == pinned.begin())
    return nullptr;
  --block;
  return address - block->first < block->second.size ? &*block : nullptr;
}

std::vector<Context *> &contextStack() {
  // A destructor of a static object may still call us on the main thread, so
  // the stack is never destroyed.
  [[clang::no_destroy]] thread_local std::vector<Context *> stack;
  return stack;
}

Result initialize() {
  if (owner != 0)
    return call("cuInit", [](Driver &) {});
  if (Settings().cards == 0)
    return Result::NoDevice;
  std::lock_guard guard(lock);
  if (!driver)
    driver = new Driver;
  owner = getpid();
  return Result::Success;
}

Result call(const char *function, const std::function<void(Driver &)> &body) {
  try {
    if (owner == 0)
      throw Fault{Result::NotInitialized};
    if (owner != getpid())
      fail(Result::NotInitialized, "the driver was initialised before a fork");
    std::lock_guard guard(lock);
    body(*driver);
    return Result::Success;
  } catch (const Fault &fault) {
    if (!fault.message.empty())
      fmt::print(stderr, "libcuda stand-in: {}: {}\n", function, fault.message);
    return fault.result;
  }
}

Result callInContext(const char *function,
                     const std::function<void(Driver &)> &body) {
  return call(function, [&](Driver &driver) {
    driver.current();
    body(driver);
  });
}

} // namespace standin
