// Waiting for other ranks in a way that always ends, and sharing failure.
#ifndef MC2_RUNTIME_COMM_PEERS_H
#define MC2_RUNTIME_COMM_PEERS_H

#include "runtime/comm/RankState.h"
#include "runtime/support/Error.h"
#include "runtime/support/Handles.h"

#include <vector>

namespace mc2::runtime {

class Peers {
public:
  Peers(ControlBlock &control, int rank, std::vector<FileDescriptor> processes);
  /// Tells peers not to wait for this rank any more.
  ~Peers();
  Peers(const Peers &) = delete;
  Peers &operator=(const Peers &) = delete;

  RankState &operator[](int peer) const { return control.ranks[peer]; }
  RankState &self() const { return control.ranks[rank]; }

  /// Stores `value` in one of this rank's counters and wakes its waiters.
  void advance(Counter &counter, uint64_t value) const {
    counter = value;
    self().bell.ring();
  }

  /// What a wait is part of.
  struct Occasion {
    uint64_t call;
    /// Null during start-up.
    const Signature *signature;
    /// Zero means no limit.
    std::chrono::milliseconds timeout;
  };

  /// Waits until a counter of `peer` reaches `value`. Throws on a timeout, or
  /// if any rank fails, dies or leaves first.
  void await(int peer, const Counter &counter, uint64_t value,
             const Occasion &occasion) {
    if (!spinUntil([&] { return counter >= value; }))
      sleepUntil(peer, counter, value, occasion);
  }

  /// Makes `error` final for all ranks, unless another came first.
  void fail(const Error &error) noexcept;
  void throwIfFailed() const;

  /// "rank 2 (pid 123)".
  std::string nameOf(int peer) const;

private:
  void sleepUntil(int peer, const Counter &counter, uint64_t value,
                  const Occasion &occasion);
  void throwIfRankIsGone(const Occasion &occasion) const;
  int findCulprit(int peer) const;

  ControlBlock &control;
  int rank;
  int pid;
  std::vector<FileDescriptor> processes;
  mc2_status ownStatus = MC2_OK;
};

} // namespace mc2::runtime

#endif // MC2_RUNTIME_COMM_PEERS_H
