// MC2_CUT_LINKS, for one connection.
#ifndef MC2_RUNTIME_COMM_NET_CUTTER_H
#define MC2_RUNTIME_COMM_NET_CUTTER_H

#include "runtime/settings/Settings.h"
#include "runtime/support/Waiting.h"

#include <algorithm>
#include <set>
#include <utility>

namespace mc2::runtime {

/// As with a real cut, bytes vanish for a while before the sender finds out.
class Cutter {
public:
  static constexpr std::string_view cause = "MC2_CUT_LINKS cut it";

  Cutter(const Settings &settings, int rank, int peer, bool isControl) {
    for (const InjectedCut &cut : settings.cuts)
      if (cut.rank == rank && cut.peer == peer && cut.isControl == isControl)
        limits.insert(cut.bytes);
  }

  /// How many of the next `bytes` get through.
  int64_t pass(int64_t bytes) {
    if (breakTime || bytes == 0)
      return 0;
    if (!limits.empty() && passed + bytes >= *limits.begin()) {
      bytes = limits.extract(limits.begin()).value() - passed;
      breakTime = Clock::now() + std::chrono::milliseconds(10);
    }
    passed += bytes;
    return bytes;
  }

  /// Whether the connection must be broken now. True once for each cut.
  bool isDue() {
    return breakTime && Clock::now() >= *breakTime &&
           std::exchange(breakTime, {});
  }
  /// The connection has been replaced.
  void heal() { breakTime.reset(); }

private:
  std::multiset<int64_t> limits;
  int64_t passed = 0;
  std::optional<Clock::time_point> breakTime;
};

} // namespace mc2::runtime

#endif // MC2_RUNTIME_COMM_NET_CUTTER_H
