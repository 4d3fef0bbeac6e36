// The network's way through an epoch, from a pause to flowing traffic.
#include "runtime/comm/net/Network.h"
#include "runtime/comm/net/RetryRules.h"

namespace mc2::runtime {

using namespace std::chrono_literals;

Network::Fault Network::faultWith(int peer, std::string_view why) const {
  return {peers.rank(), peer,
          fmt::format("the link from {} to {} failed: {}",
                      peers.nameOf(peers.rank()), peers.nameOf(peer), why)};
}

void Network::giveUp(const Fault &fault, std::string_view reason) {
  Error error(MC2_LINK_FAILED,
              fmt::format("{}; {}", fault.description, reason));
  // Also in the log: no call may be there to return it.
  if (!peers.hasFailed() && !lingerEnd)
    log(LogLevel::Warning, "{}", error.what());
  fail(error);
}

bool Network::mayRetry(const Fault &fault) {
  std::optional<std::string> refusal =
      refuseRetry(settings, peers, fault.rank, fault.otherRank);
  if (refusal)
    giveUp(fault, "no retry: " + *refusal);
  return !refusal;
}

void Network::beginEpoch(uint64_t number, const Fault &fault,
                         Clock::duration longestHold) {
  if (peers.hasFailed())
    return;
  if (epoch.number == 0 && phase != Phase::Running)
    return giveUp(fault, "start-up cannot go on");
  if (phase == Phase::Running)
    ++failureCount;
  const RetryPolicy &policy = settings.retry;
  auto retry = static_cast<int64_t>(number - crossing.lastSoundEpoch().number);
  if (!mayRetry(fault))
    return;
  if (retry > policy.maxCount || number > Epoch::last)
    return giveUp(fault, fmt::format("the retries are used up (MaxCnt is {} in "
                                     "HCCL_OP_RETRY_PARAMS)",
                                     policy.maxCount));

  // A rank that hears of the fault late must not keep the others waiting.
  Clock::duration hold = std::min<Clock::duration>(
      retry == 1 ? policy.holdTime : policy.intervalTime, longestHold);
  log(LogLevel::Warning, "{}; rank {} makes retry {} of {} in {:.1f} s",
      fault.description, peers.rank(), retry, policy.maxCount, inSeconds(hold));
  retryCount += static_cast<int64_t>(number - epoch.number);
  epoch.number = number;
  phase = Phase::Gathering;
  cause = fault;
  holdEnd = Clock::now() + hold;
  deadline = holdEnd + settings.silenceTimeout;
  for (auto &[peer, remote] : remotes)
    if (remote.departure == Departure::None) {
      remote.newsTime.reset();
      remote.dataLoss.reset();
    }
  crossing.pause(fault.description);
  tellAll();
}

void Network::allowTimeToConnect() {
  deadline = std::max(deadline, Clock::now() + settings.silenceTimeout);
}

bool Network::hasOffer(int peer) const {
  const auto &offer = remotes.at(peer).offer;
  return offer && offer->first == epoch.number;
}

// The next three return a rank that they still wait for.

std::optional<int> Network::gather() {
  for (const auto &[peer, remote] : remotes)
    if (remote.epoch != epoch.number || lingerEnd)
      return peer;
  // Only now do the old links close: nobody takes that for another fault.
  ownOffer = data.open(epoch);
  phase = Phase::Linking;
  allowTimeToConnect();
  tellAll();
  return std::nullopt;
}

std::optional<int> Network::link() {
  std::optional<int> missing;
  for (const auto &[peer, remote] : remotes) {
    if (peer < peers.rank() && remote.offer && hasOffer(peer))
      data.connect(peer, remote.offer->second);
    if (!data.isConnected(peer))
      missing = peer;
  }
  if (!missing)
    phase = Phase::Agreeing;
  return missing;
}

std::optional<int> Network::agree() {
  RankState &self = peers.self();
  if (epoch.currentCount(self.report) == 0 && crossing.isQuiet()) {
    self.report = epoch.stamp(Epoch::countOf(self.progress.finishedCalls) + 1);
    tellAll();
  }
  uint64_t least = UINT64_MAX;
  for (int peer = 0; peer < peers.size(); ++peer) {
    uint64_t count = epoch.currentCount(peers[peer].report);
    if (count == 0)
      return peer;
    least = std::min(least, count);
  }
  // Nobody would dial it again, or watch it for silence.
  if (std::optional<int> peer = control.unreachableRank())
    return peer;
  phase = Phase::Running;
  crossing.resume(epoch, least - 1);
  if (epoch.number != 0)
    log(LogLevel::Info, "{} has its links back", peers.nameOf(peers.rank()));
  return std::nullopt;
}

/// Without one, a rank that is waited for is busy or stopped, and not cut off.
std::optional<Network::Fault> Network::findObstacle() const {
  if (std::optional<int> peer = control.unreachableRank())
    return faultWith(*peer, control.lastProblem(*peer));
  for (int peer : peers.remoteRanks())
    if (phase == Phase::Linking && hasOffer(peer) && !data.isConnected(peer))
      return faultWith(peer, "the data link does not come up");
  return std::nullopt;
}

void Network::advanceEpoch() {
  std::optional<int> straggler;
  if (Clock::now() >= holdEnd) {
    control.dialMissing();
    if (phase == Phase::Gathering)
      straggler = gather();
    if (phase == Phase::Linking)
      straggler = link();
    if (phase == Phase::Agreeing)
      straggler = agree();
  }
  if (phase == Phase::Running)
    return;

  std::vector<Departure> departures = peers.departures();
  for (int peer = 0; peer < peers.size() && !lingerEnd; ++peer) {
    // One that has reported may have resumed, done its work and gone.
    if (departures[peer] == Departure::None ||
        epoch.currentCount(peers[peer].report) != 0)
      continue;
    std::string news = peers.describe(peer, departures[peer]);
    return fail({MC2_PEER_FAILED, epoch.number == 0
                                      ? news + " during start-up"
                                      : fmt::format("{}; no retry: {}",
                                                    cause.description, news)});
  }
  if (Clock::now() < deadline)
    return;
  bool isOutOfPatience =
      epoch.number == 0 || (settings.execTimeout != 0s &&
                            Clock::now() >= deadline + settings.execTimeout);
  if (std::optional<Fault> obstacle = findObstacle())
    beginEpoch(epoch.number + 1, *obstacle);
  else if (straggler && isOutOfPatience)
    fail({MC2_TIMEOUT, fmt::format("{} did not get ready for {} in time",
                                   peers.nameOf(*straggler),
                                   epoch.number == 0
                                       ? "the first call (HCCL_CONNECT_TIMEOUT)"
                                       : "the retry (HCCL_EXEC_TIMEOUT)")});
}

} // namespace mc2::runtime
