#include "runtime/comm/ranks/Peers.h"

#include "runtime/comm/sockets/Socket.h"
#include "runtime/support/Sizes.h"

namespace mc2::runtime {

static constexpr int64_t hostBytes = roundUp(sizeof(HostState), pageBytes);
static constexpr int64_t stateBytes = roundUp(sizeof(RankState), pageBytes);

static int64_t bytesPerRank(int64_t bufferMegabytes) {
  return stateBytes + (2 * bufferMegabytes << 20);
}

std::vector<int> Peers::neighboursOf(int rank,
                                     std::span<const RankInfo> infos) {
  std::vector<int> ranks;
  for (const RankInfo &info : infos)
    if (info.sharesMemoryWith(infos[rank]))
      ranks.push_back(info.rank);
  return ranks;
}

int64_t Peers::sharedBytes(int64_t neighbours, int64_t bufferMegabytes) {
  return hostBytes + neighbours * bytesPerRank(bufferMegabytes);
}

Peers::Peers(int rank, std::vector<RankInfo> allRankInfos,
             std::span<const FileDescriptor> sharedMemory,
             std::vector<FileDescriptor> neighbourProcesses)
    : ownRank(rank), infos(std::move(allRankInfos)), processes(infos.size()) {
  int64_t megabytes = infos[rank].bufferMegabytes;
  int64_t stride = bytesPerRank(megabytes),
          near = std::ssize(neighbourProcesses);
  try {
    shared = mapSharedMemory(sharedMemory, sharedBytes(near, megabytes));
    mirrors = Mapping::sparse((size() - near) * stride);
  } catch (const Error &error) {
    runtime::fail(error.status(), "{} (HCCL_BUFFSIZE is {})", error.what(),
                  megabytes);
  }
  host = reinterpret_cast<HostState *>(shared->data());

  for (const RankInfo &info : infos) {
    bool isNear = info.sharesMemoryWith(infos[rank]);
    std::byte *memory =
        isNear ? shared->data() + hostBytes + neighbours.size() * stride
               : mirrors.data() + remote.size() * stride;
    states.push_back(reinterpret_cast<RankState *>(memory));
    buffers.emplace_back(memory + stateBytes, stride - stateBytes);
    if (isNear) {
      processes[info.rank] = std::move(neighbourProcesses[neighbours.size()]);
      neighbours.push_back(states.back());
    } else {
      remote.push_back(info.rank);
    }
  }
}

Peers::~Peers() {
  self().departure = Departure::Destroyed;
  wakeWaiters();
}

std::vector<Departure> Peers::departures() const {
  PollSet set;
  for (const FileDescriptor &process : processes)
    set.add(process.get());
  set.wait(Clock::now());
  std::vector<Departure> all(size());
  for (int peer = 0; peer < size(); ++peer) {
    all[peer] = states[peer]->departure;
    if (all[peer] == Departure::None && set.isReady(processes[peer].get()))
      all[peer] = Departure::Died;
  }
  return all;
}

std::string Peers::describe(int peer, Departure departure) const {
  return fmt::format(
      "{} {}", nameOf(peer),
      departure == Departure::Died ? "died" : "destroyed its communicator");
}

void Peers::fail(mc2_status status, std::string_view text,
                 int origin) noexcept {
  std::scoped_lock lock(failing);
  if (hasFailed())
    return;
  self().failure = {origin, status, text};
  int none = 0;
  host->failedRank.compare_exchange_strong(none, ownRank + 1);
  for (RankState *state : neighbours)
    state->bell.ring();
}

void Peers::throwIfFailed() const {
  if (!hasFailed())
    return;
  const auto &[origin, ownStatus, text] = failure();
  mc2_status status = failureOf(ownStatus);
  // These two are as true for this rank as for the one that saw them first.
  if (origin != ownRank && status != MC2_TIMEOUT && status != MC2_LINK_FAILED)
    status = MC2_PEER_FAILED;
  throw SharedError(status, std::string(text.view()));
}

} // namespace mc2::runtime
