// Makes what this rank has written visible to its peers, wherever they are.
#ifndef MC2_RUNTIME_COMM_ANNOUNCER_H
#define MC2_RUNTIME_COMM_ANNOUNCER_H

#include "runtime/comm/net/Gate.h"

namespace mc2::runtime {

class Announcer {
public:
  /// `gate` is null if all ranks share memory.
  Announcer(Peers &peers, Gate *gate) : peers(peers), gate(gate) {}

  Epoch epoch;

  /// `peer` will read these bytes of this rank's buffer after the next
  /// `advance`.
  void deliver(int peer, const std::byte *data, int64_t bytes) const {
    if (bytes != 0 && peers.isRemote(peer))
      gate->send(peer, {Update::WriteBuffer,
                        distance(peers.bufferOf(peers.rank()).data(), data),
                        static_cast<uint64_t>(bytes)});
  }

  /// The same for all peers, and the content of a posting.
  void deliver(const Progress::Posting::Content &content) const {
    for (int peer : peers.remoteRanks())
      gate->send(peer,
                 {Update::WriteProgress, offsetOf(&content), sizeof content});
  }

  /// Sets one of this rank's counters, for all peers or for one.
  void advance(Counter &counter, uint64_t count,
               std::optional<int> onlyFor = std::nullopt) const {
    counter = epoch.stamp(count);
    peers.wakeWaiters();
    if (!gate)
      return;
    for (int peer : peers.remoteRanks())
      if (onlyFor.value_or(peer) == peer)
        gate->send(peer,
                   {Update::Store, offsetOf(&counter), epoch.stamp(count)});
    gate->wake();
  }

private:
  static uint64_t distance(const void *from, const void *to) {
    return static_cast<const char *>(to) - static_cast<const char *>(from);
  }
  uint64_t offsetOf(const void *field) const {
    return distance(&peers.self().progress, field);
  }

  Peers &peers;
  Gate *gate;
};

} // namespace mc2::runtime

#endif // MC2_RUNTIME_COMM_ANNOUNCER_H
