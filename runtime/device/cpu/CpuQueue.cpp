#include "runtime/device/cpu/CpuQueue.h"

#include "runtime/support/Process.h"

#include <deque>
#include <future>
#include <utility>

namespace mc2::runtime {

namespace {

struct Arrival {
  Clock::time_point time;
  std::exception_ptr failure;
};

struct CpuEvent final : Event {
  bool isReached() const override {
    return arrival.wait_for(std::chrono::seconds(0)) ==
           std::future_status::ready;
  }
  void wait() const override {
    if (std::exception_ptr failure = arrival.get().failure)
      std::rethrow_exception(failure);
  }
  Clock::duration since(const Event &earlier) const override {
    return arrival.get().time -
           static_cast<const CpuEvent &>(earlier).arrival.get().time;
  }

  std::promise<Arrival> promise;
  std::shared_future<Arrival> arrival = promise.get_future();
};

class CpuQueue final : public Queue {
public:
  ~CpuQueue() override {
    launch(nullptr);
    thread.join();
  }

  void copy(void *target, const void *source, size_t bytes) override {
    launch([=] { cpuDevice().copy(target, source, bytes); });
  }
  void fill(void *target, std::byte value, size_t bytes) override {
    launch([=] { cpuDevice().fill(target, value, bytes); });
  }
  void launch(std::function<void()> task) override {
    std::scoped_lock lock(mutex);
    tasks.push_back(std::move(task));
    ++launched;
    work.ring();
  }

  std::shared_ptr<Event> record() override {
    auto event = std::make_shared<CpuEvent>();
    launch([this, event] {
      std::scoped_lock lock(mutex);
      event->promise.set_value({Clock::now(), firstFailure});
    });
    return event;
  }
  void waitFor(std::shared_ptr<Event> event) override {
    launch([event = std::move(event)] { event->wait(); });
  }

  bool drain(Clock::time_point deadline) override;
  std::exception_ptr takeFailure() override {
    std::scoped_lock lock(mutex);
    return std::exchange(firstFailure, nullptr);
  }

private:
  void serve();

  std::mutex mutex;
  /// An empty task ends the thread.
  std::deque<std::function<void()>> tasks;
  std::exception_ptr firstFailure;
  std::atomic<uint64_t> launched = 0, finished = 0;
  Doorbell work{}, progress{};
  std::thread thread = startThread("mc2-stream", [this] { serve(); });
};

} // namespace

void CpuQueue::serve() {
  while (true) {
    work.waitUntil([&] { return launched != finished; });
    std::unique_lock lock(mutex);
    std::function<void()> task = std::move(tasks.front());
    tasks.pop_front();
    lock.unlock();
    if (!task)
      return;
    try {
      task();
    } catch (...) {
      std::scoped_lock failing(mutex);
      if (!firstFailure)
        firstFailure = std::current_exception();
    }
    task = nullptr;
    ++finished;
    progress.ring();
  }
}

bool CpuQueue::drain(Clock::time_point deadline) {
  auto isDone = [this, goal = launched.load()] { return finished >= goal; };
  if (deadline == Clock::time_point::max())
    progress.waitUntil(isDone);
  for (auto now = Clock::now(); !isDone() && now < deadline; now = Clock::now())
    progress.sleepUnless(isDone, deadline - now);
  return isDone();
}

std::unique_ptr<Queue> createCpuQueue() { return std::make_unique<CpuQueue>(); }

} // namespace mc2::runtime
