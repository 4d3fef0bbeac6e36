// The control block at the start of a communicator's shared memory. It starts
// as zeros. Counters only rise, and are sequentially consistent: a rank that
// reads a count also sees everything that was written before it was stored.
#ifndef MC2_RUNTIME_COMM_RANKSTATE_H
#define MC2_RUNTIME_COMM_RANKSTATE_H

#include "runtime/comm/Job.h"
#include "runtime/comm/Signature.h"
#include "runtime/support/Waiting.h"

namespace mc2::runtime {

using Counter = std::atomic<uint64_t>;

/// Written by its rank alone, except for the bell.
struct RankState {
  /// Two suffice: no rank gets more than one collective ahead of another.
  struct alignas(64) Posting {
    Counter sequence;
    int64_t extent;
    Signature signature;
  };
  std::array<Posting, 2> postings;

  struct Route {
    /// Rounds that this rank has filled its slot for.
    alignas(64) Counter published;
    /// Rounds in which it has finished reading everyone's slots.
    alignas(64) Counter released;
  };
  std::array<Route, MC2_ROUTE_COUNT> routes;

  /// Those who wait for this rank sleep here.
  alignas(64) Doorbell bell;

  /// Calls to which this rank has contributed everything.
  alignas(64) Counter finishedCalls;
  /// 1 once `pid` and `cores` are set.
  Counter joined;
  std::atomic<bool> left;
  /// Whom it sleeps for, and when it last woke to look; 0 if it does not.
  std::atomic<int> awaitedRank;
  std::atomic<Clock::rep> lastPoll;

  int pid;
  cpu_set_t cores;
  std::array<char, 1024> failure;
};

struct ControlBlock {
  /// One more than the first rank to fail, once it has written its `failure`.
  alignas(64) std::atomic<int> failedRank;
  std::array<RankState, maxRanks> ranks;
};

} // namespace mc2::runtime

#endif // MC2_RUNTIME_COMM_RANKSTATE_H
