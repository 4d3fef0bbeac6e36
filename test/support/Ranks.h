// Ranks as threads, and what tests expect of failures.
#ifndef MC2_TEST_SUPPORT_RANKS_H
#define MC2_TEST_SUPPORT_RANKS_H

#include "runtime/comm/Communicator.h"

#include <functional>
#include <gmock/gmock.h>

namespace mc2::test {

/// With a timeout, so that a hang fails the test.
runtime::Settings testSettings(int64_t bufferMegabytes = 1,
                               std::vector<std::string> more = {});

/// Retry is on, and waits for nothing.
runtime::Settings retrySettings(std::vector<std::string> more = {});

/// Runs `body` on each of `ranks` threads. Throws what the lowest rank threw.
void onThreads(int ranks, const std::function<void(int)> &body);

using RankBody = std::function<void(runtime::Communicator &)>;

/// With consecutive ranks on each server. Servers talk over loopback.
void onServers(int ranks, int servers, const runtime::Settings &settings,
               const RankBody &body);

inline void onRanks(int ranks, const runtime::Settings &settings,
                    const RankBody &body) {
  onServers(ranks, 1, settings, body);
}

/// Sets variables, until it goes.
class Environment {
public:
  Environment() = default;
  Environment(const Environment &) = delete;
  ~Environment();
  void set(const char *name, const std::string &value);

private:
  std::vector<const char *> names;
};

/// The error that `body` throws; MC2_OK if there is none.
runtime::Error errorOf(const std::function<void()> &body);

MATCHER_P2(isError, status, text, "") {
  *result_listener << "has status " << arg.status()
                   << " and says: " << arg.what();
  return arg.status() == status &&
         testing::Matches(testing::ContainsRegex(text))(arg.what());
}

} // namespace mc2::test

#endif // MC2_TEST_SUPPORT_RANKS_H
