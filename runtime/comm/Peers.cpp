#include "runtime/comm/Peers.h"

#include "runtime/comm/LocalSocket.h"
#include "runtime/threads/Cpu.h"

#include <unistd.h>

namespace mc2::runtime {

/// How often a sleeper looks for dead ranks.
static constexpr std::chrono::milliseconds pollInterval(20);

Peers::Peers(ControlBlock &control, int rank,
             std::vector<FileDescriptor> processes)
    : control(control), rank(rank), pid(getpid()),
      processes(std::move(processes)) {
  self().pid = pid;
  self().cores = allowedCores();
  advance(self().joined, 1);
}

Peers::~Peers() {
  if (getpid() != pid)
    return; // A forked child does not speak for the rank.
  self().left = true;
  self().bell.ring();
}

std::string Peers::nameOf(int peer) const {
  if (!(*this)[peer].joined)
    return fmt::format("rank {}", peer);
  return fmt::format("rank {} (pid {})", peer, (*this)[peer].pid);
}

void Peers::fail(const Error &error) noexcept {
  if (control.failedRank != 0)
    return;
  ownStatus = error.status();
  std::string_view(error.what())
      .copy(self().failure.data(), self().failure.size() - 1);
  int none = 0;
  control.failedRank.compare_exchange_strong(none, rank + 1);
  for (int peer = 0; peer < std::ssize(processes); ++peer)
    (*this)[peer].bell.ring();
}

void Peers::throwIfFailed() const {
  int failed = control.failedRank - 1;
  if (failed == rank)
    runtime::fail(ownStatus, "the communicator failed earlier: {}",
                  self().failure.data());
  if (failed >= 0)
    runtime::fail(MC2_PEER_FAILED, "{} reports: {}", nameOf(failed),
                  (*this)[failed].failure.data());
}

static std::string describe(const Peers::Occasion &occasion) {
  if (!occasion.signature)
    return "start-up";
  return fmt::format("call {}, {}", occasion.call,
                     occasion.signature->describe());
}

void Peers::throwIfRankIsGone(const Occasion &occasion) const {
  // A rank that has done its part in this call may go.
  auto isNeeded = [&](int peer) {
    return occasion.signature ? (*this)[peer].finishedCalls < occasion.call
                              : !(*this)[peer].joined;
  };
  auto report = [&](int peer, std::string_view what) {
    throwIfFailed(); // It may have said why.
    runtime::fail(MC2_PEER_FAILED, "{} {} before it finished {}", nameOf(peer),
                  what, describe(occasion));
  };

  std::vector<int> watched;
  for (int peer = 0; peer < std::ssize(processes); ++peer) {
    if ((*this)[peer].left && isNeeded(peer))
      report(peer, "destroyed its communicator");
    watched.push_back(isNeeded(peer) ? processes[peer].get() : -1);
  }
  std::optional<size_t> dead = awaitReadable(watched, Clock::now());
  if (dead && isNeeded(static_cast<int>(*dead)))
    report(static_cast<int>(*dead), "died");
}

/// Follows ranks that are themselves waiting to the one that holds them up. A
/// rank that was stopped while it waited has ceased to poll.
int Peers::findCulprit(int peer) const {
  Clock::rep recent =
      (Clock::now() - 10 * pollInterval).time_since_epoch().count();
  for (size_t hops = 0; hops < processes.size(); ++hops) {
    const RankState &state = (*this)[peer];
    if (state.lastPoll < recent || state.awaitedRank == rank)
      break;
    peer = state.awaitedRank;
  }
  return peer;
}

void Peers::sleepUntil(int peer, const Counter &counter, uint64_t value,
                       const Occasion &occasion) {
  Clock::time_point start = Clock::now(), nextPoll = start + pollInterval;
  self().awaitedRank = peer;
  for (auto now = start; counter < value; now = Clock::now()) {
    self().lastPoll = now.time_since_epoch().count();
    throwIfFailed();
    if (now >= nextPoll) {
      throwIfRankIsGone(occasion);
      nextPoll = now + pollInterval;
    }
    Clock::duration nap = nextPoll - now;
    if (occasion.timeout.count() != 0) {
      nap = std::min(nap, start + occasion.timeout - now);
      if (nap.count() <= 0)
        runtime::fail(
            MC2_TIMEOUT, "{} waited {:.2f} s for {} in {} ({})", nameOf(rank),
            std::chrono::duration<double>(now - start).count(),
            nameOf(findCulprit(peer)), describe(occasion),
            occasion.signature ? "HCCL_EXEC_TIMEOUT" : "HCCL_CONNECT_TIMEOUT");
    }
    (*this)[peer].bell.sleepUnless(
        [&] { return counter >= value || control.failedRank != 0; }, nap);
  }
  self().lastPoll = 0;
}

} // namespace mc2::runtime
