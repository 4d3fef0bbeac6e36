// Ranks as threads, and what tests expect of failures.
#ifndef MC2_TEST_SUPPORT_RANKS_H
#define MC2_TEST_SUPPORT_RANKS_H

#include "runtime/comm/Communicator.h"

#include <functional>
#include <gmock/gmock.h>

namespace mc2::test {

/// With a timeout, so that a hang fails the test.
runtime::CommSettings testSettings(int64_t bufferMegabytes = 1);

/// Runs `body` on each of `ranks` threads. Throws what the lowest rank threw.
void onThreads(int ranks, const std::function<void(int)> &body);

void onRanks(int ranks, const runtime::CommSettings &settings,
             const std::function<void(runtime::Communicator &)> &body);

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
