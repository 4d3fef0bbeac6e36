// The mbarriers of a block. A phase completes once it has all its arrivals, and
// copies have brought exactly the bytes that were expected.
#ifndef MC2_TEST_CUDA_DRIVER_MACHINE_MBARRIERS_H
#define MC2_TEST_CUDA_DRIVER_MACHINE_MBARRIERS_H

#include "test/cuda/driver/machine/AsyncAccesses.h"

#include <deque>
#include <set>
#include <string>

namespace standin {

class Mbarrier {
public:
  Mbarrier(unsigned number, uint64_t address, uint32_t count, unsigned creator);

  /// `released` is what the arriving thread knows.
  void arrive(uint32_t expectedBytes, const Clock &released);
  /// Counts the bytes of a copy, which `nextCopy` has described.
  void completeBytes(uint32_t bytes);
  Copy nextCopy(int line) const { return {number, phases + 1, line}; }
  /// Whether the phase of that parity is over. The waiter then knows what those
  /// who arrived knew.
  bool tryWait(uint32_t parity, Clock &waiter);

  /// What the current phase lacks.
  std::string describe() const;
  /// The next block may have the shared memory, so no copy may still run.
  void requireCopiesFinished() const;

  const unsigned number, creator;
  const uint64_t address;
  /// Whether a fence has made it visible to copies.
  bool isFenced = false;

private:
  void completeIfDue();

  uint32_t count, pendingArrivals;
  int64_t pendingBytes = 0;
  /// The phases that have completed, that a wait has seen, and that copies
  /// need.
  uint32_t phases = 0, seenPhases = 0, copyPhases = 0;
  Clock arrived, completed;
};

class Mbarriers {
public:
  Mbarrier &create(uint64_t address, uint32_t count, unsigned thread);
  Mbarrier *find(uint64_t address);
  /// Makes those that the thread has created visible to copies.
  void fence(unsigned thread);
  void finishBlock();

  /// The waits, each with its thread, that have given false and not yet true.
  std::set<std::pair<const Instruction *, unsigned>> timedOut;

private:
  std::deque<Mbarrier> all;
};

} // namespace standin

#endif // MC2_TEST_CUDA_DRIVER_MACHINE_MBARRIERS_H
