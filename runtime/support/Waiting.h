// The parts of a wait that spins briefly and then sleeps.
#ifndef MC2_RUNTIME_SUPPORT_WAITING_H
#define MC2_RUNTIME_SUPPORT_WAITING_H

#include <atomic>
#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <sched.h>

namespace mc2::runtime {

using Clock = std::chrono::steady_clock;

inline double inSeconds(Clock::duration time) {
  return std::chrono::duration<double>(time).count();
}

/// Polls `ready` for about as long as a sleep and a wake-up would cost.
template <typename Ready>
bool spinUntil(const Ready &ready) {
  constexpr int busyPolls = 64;
  constexpr std::chrono::microseconds patience(200);
  for (int poll = 0; poll < busyPolls; ++poll) {
    if (ready())
      return true;
#ifdef __x86_64__
    __builtin_ia32_pause();
#endif
  }
  // Yield from here on: whoever we wait for may need this core.
  for (auto end = Clock::now() + patience; Clock::now() < end; sched_yield())
    if (ready())
      return true;
  return false;
}

/// Wakes sleepers, also in other processes. All zero is a valid state.
class Doorbell {
public:
  /// Call after a sequentially consistent store of what sleepers wait for.
  /// Without sleepers it costs one load.
  void ring() {
    if (sleepers.load() != 0)
      wakeAll();
  }

  /// Returns if `ready`, after a ring, after `limit`, or for no reason.
  template <typename Ready>
  void sleepUnless(Ready ready,
                   std::optional<Clock::duration> limit = std::nullopt) {
    // Counted before the check: a ringer either sees us, or we see its store.
    sleepers.fetch_add(1);
    // `ready` may throw.
    auto leave = [](std::atomic<uint32_t> *count) { count->fetch_sub(1); };
    std::unique_ptr<std::atomic<uint32_t>, decltype(leave)> leaving(&sleepers);
    uint32_t seen = rings.load();
    if (!ready())
      sleep(seen, limit);
  }

  template <typename Ready>
  void waitUntil(Ready ready) {
    if (spinUntil(ready))
      return;
    while (!ready())
      sleepUnless(ready);
  }

private:
  void wakeAll();
  void sleep(uint32_t seen, std::optional<Clock::duration> limit);

  std::atomic<uint32_t> rings;
  std::atomic<uint32_t> sleepers;
};

} // namespace mc2::runtime

#endif // MC2_RUNTIME_SUPPORT_WAITING_H
