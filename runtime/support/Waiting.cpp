#include "runtime/support/Waiting.h"

#include <climits>
#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace mc2::runtime {

// std::atomic::wait has no time limit, and is private to a process.

void Doorbell::wakeAll() {
  rings.fetch_add(1);
  syscall(SYS_futex, &rings, FUTEX_WAKE, INT_MAX, nullptr, nullptr, 0);
}

void Doorbell::sleep(uint32_t seen, std::optional<Clock::duration> limit) {
  timespec time{};
  if (limit) {
    auto seconds = std::chrono::floor<std::chrono::seconds>(*limit);
    time = {seconds.count(),
            std::chrono::nanoseconds(*limit - seconds).count()};
  }
  syscall(SYS_futex, &rings, FUTEX_WAIT, seen, limit ? &time : nullptr, nullptr,
          0);
}

} // namespace mc2::runtime
