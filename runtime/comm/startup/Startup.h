// From ranks that can exchange their infos to ranks that share memory.
#ifndef MC2_RUNTIME_COMM_STARTUP_STARTUP_H
#define MC2_RUNTIME_COMM_STARTUP_STARTUP_H

#include "runtime/comm/ranks/Peers.h"
#include "runtime/comm/sockets/Socket.h"
#include "runtime/comm/startup/Job.h"
#include "runtime/comm/startup/NameHold.h"

#include <functional>

namespace mc2::runtime {

/// Returns the info of all ranks, in order.
using GatherRankInfos = std::function<std::vector<RankInfo>(const RankInfo &)>;

/// The parts of start-up that are the caller's. Each runs on all ranks before
/// any goes on, and may fail.
struct StartupSteps {
  std::function<void(const RankInfo &own)> prepare;
  std::function<void(std::unique_ptr<Peers>)> adopt;
  /// Only if the job spans hosts, with the listener for control links.
  std::function<void(Socket)> link;
};

/// Calls `gather` equally often on all ranks, and fails on all or on none.
/// Ranks meet by themselves if it is empty; one of them then gets the hold on
/// the job's name.
std::unique_ptr<NameHold> startUp(Job job, const Settings &settings,
                                  const GatherRankInfos &gather,
                                  const StartupSteps &steps);

} // namespace mc2::runtime

#endif // MC2_RUNTIME_COMM_STARTUP_STARTUP_H
