// All ranks as one of them sees them: their memory, their lives, and the
// failure that they share.
#ifndef MC2_RUNTIME_COMM_RANKS_PEERS_H
#define MC2_RUNTIME_COMM_RANKS_PEERS_H

#include "runtime/comm/ranks/RankInfo.h"
#include "runtime/comm/ranks/RankState.h"
#include "runtime/comm/ranks/SharedMemory.h"

#include <mutex>

namespace mc2::runtime {

/// Any thread may use it.
class Peers {
public:
  /// The ranks that share memory with `rank`, itself included.
  static std::vector<int> neighboursOf(int rank,
                                       std::span<const RankInfo> infos);
  static int64_t sharedBytes(int64_t neighbours, int64_t bufferMegabytes);

  /// `processes` has a pidfd for each neighbour. A socket would not do to see a
  /// rank die: a child that it cloned may keep the socket open.
  Peers(int rank, std::vector<RankInfo> infos,
        std::span<const FileDescriptor> sharedMemory,
        std::vector<FileDescriptor> processes);
  /// Tells neighbours not to wait for this rank any more.
  ~Peers();

  int rank() const { return ownRank; }
  int size() const { return static_cast<int>(infos.size()); }
  const RankInfo &info(int peer) const { return infos[peer]; }
  std::string nameOf(int peer) const { return infos[peer].name(); }
  std::span<const int> remoteRanks() const { return remote; }
  bool isRemote(int peer) const { return !processes[peer]; }

  RankState &operator[](int peer) const { return *states[peer]; }
  RankState &self() const { return *states[ownRank]; }
  /// Twice HCCL_BUFFSIZE.
  std::span<std::byte> bufferOf(int peer) const { return buffers[peer]; }

  /// Call after storing a counter of this rank.
  void wakeWaiters() const {
    for (RankState *state : neighbours)
      if (state->awaited == ownRank + 1 || state->awaitsAny)
        state->bell.ring();
  }

  /// How each rank has gone, if it has.
  std::vector<Departure> departures() const;

  /// "rank 2 (pid 123 on node7) died".
  std::string describe(int peer, Departure departure) const;

  bool hasFailed() const { return host->failedRank != 0; }
  /// Makes a failure of rank `origin` final on this host, unless one came
  /// first.
  void fail(mc2_status status, std::string_view text, int origin) noexcept;
  /// Only if there is one.
  const RankState::Failure &failure() const {
    return states[host->failedRank - 1]->failure;
  }
  void throwIfFailed() const;

private:
  int ownRank;
  std::vector<RankInfo> infos;
  std::shared_ptr<Mapping> shared;
  Mapping mirrors;
  HostState *host = nullptr;
  std::vector<RankState *> states, neighbours;
  std::vector<std::span<std::byte>> buffers;
  std::vector<FileDescriptor> processes;
  std::vector<int> remote;
  std::mutex failing;
};

} // namespace mc2::runtime

#endif // MC2_RUNTIME_COMM_RANKS_PEERS_H
