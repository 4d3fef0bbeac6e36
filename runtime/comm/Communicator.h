// Ranks on one host that pass slots of shared memory to each other.
#ifndef MC2_RUNTIME_COMM_COMMUNICATOR_H
#define MC2_RUNTIME_COMM_COMMUNICATOR_H

#include "runtime/comm/Peers.h"
#include "runtime/support/Settings.h"

#include <memory>
#include <span>

namespace mc2::runtime {

/// Each route works in rounds. In a round, every rank acquires, fills and
/// publishes one slot; then it reads the slots that concern it, and releases
/// the round. A rank may publish one round ahead of the slowest reader.
class Communicator {
public:
  /// Returns once all ranks have joined.
  explicit Communicator(const Job &job, const CommSettings &settings =
                                            CommSettings::fromEnvironment());

  int rank() const { return job.rank; }
  int size() const { return job.size; }
  int64_t slotBytes() const { return bytesPerSlot; }
  /// This rank's share of the cores that it may run on; at least 1.
  int coreShare() const { return cores; }

  /// Runs `body`, which all ranks run, as one call. If it throws on any rank,
  /// the communicator has failed for good, on all of them.
  template <typename Body>
  void call(Body body) {
    peers->throwIfFailed();
    ++occasion.call;
    try {
      body();
    } catch (...) {
      peers->fail(currentError());
      throw;
    }
    peers->self().finishedCalls = occasion.call;
  }

  /// Starts a collective: checks that all ranks give the same signature, and
  /// returns the running sums of their extents, from 0 to the total.
  std::span<const int64_t> agree(const Signature &signature, int64_t extent);

  std::byte *acquire(int64_t route);
  void publish(int64_t route);
  /// The slot of `peer` in the oldest round that this rank has not released.
  const std::byte *read(int64_t route, int peer);
  void release(int64_t route);

private:
  std::byte *slot(int owner, int64_t route, uint64_t round) const;

  Job job;
  int64_t bytesPerRank;
  int64_t bytesPerSlot;
  Mapping control, memory;
  std::unique_ptr<Peers> peers;
  Peers::Occasion occasion;
  uint64_t collectives = 0;
  std::vector<int64_t> bounds;
  int cores = 1;
};

/// Every rank's bytes, in rank order, on `root`; nothing on the others.
std::vector<std::vector<std::byte>>
gatherBytes(Communicator &comm, std::span<const std::byte> bytes, int root);

} // namespace mc2::runtime

#endif // MC2_RUNTIME_COMM_COMMUNICATOR_H
