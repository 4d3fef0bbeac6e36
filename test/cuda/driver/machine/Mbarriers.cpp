#include "test/cuda/driver/machine/Mbarriers.h"

#include "test/cuda/driver/Fault.h"

#include <cstdlib>

namespace standin {

/// The counts of arrivals and of bytes have 20 bits.
constexpr int64_t maxCount = (1 << 20) - 1;

Mbarrier::Mbarrier(unsigned number, uint64_t address, uint32_t count,
                   unsigned creator)
    : number(number), creator(creator), address(address), count(count),
      pendingArrivals(count) {
  if (count == 0 || count > maxCount)
    fail(Result::LaunchFailed, "an mbarrier cannot count {} arrivals", count);
}

void Mbarrier::arrive(uint32_t expectedBytes, const Clock &released) {
  if (pendingArrivals == 0)
    fail(Result::LaunchFailed, "one arrival too many: {}", describe());
  if (seenPhases < phases)
    fail(Result::LaunchFailed,
         "an arrival before any wait has seen the last phase: {}", describe());
  pendingBytes += expectedBytes;
  --pendingArrivals;
  arrived.join(released);
  completeIfDue();
}

void Mbarrier::completeBytes(uint32_t bytes) {
  if (!isFenced)
    fail(Result::LaunchFailed,
         "no fence has followed the mbarrier.init at {:#x}", address);
  copyPhases = phases + 1;
  pendingBytes -= bytes;
  completeIfDue();
}

void Mbarrier::completeIfDue() {
  if (std::abs(pendingBytes) > maxCount)
    fail(Result::LaunchFailed, "an mbarrier cannot count {} bytes",
         pendingBytes);
  if (pendingArrivals > 0 || pendingBytes != 0)
    return;
  arrived.phases[number] = ++phases;
  completed = arrived;
  pendingArrivals = count;
}

bool Mbarrier::tryWait(uint32_t parity, Clock &waiter) {
  if (parity > 1)
    fail(Result::LaunchFailed, "the parity is {}, not 0 or 1", parity);
  if (parity == phases % 2)
    return false;
  if (waiter.phases[number] + 1 < phases)
    fail(Result::LaunchFailed,
         "the wait could have ended two phases earlier: {}", describe());
  waiter.join(completed);
  seenPhases = phases;
  return true;
}

std::string Mbarrier::describe() const {
  return fmt::format(
      "phase {} of the mbarrier at {:#x} lacks {} arrivals and {} bytes",
      phases, address, pendingArrivals, pendingBytes);
}

void Mbarrier::requireCopiesFinished() const {
  if (seenPhases < copyPhases)
    fail(Result::LaunchFailed,
         "the block ends without a wait for a copy to the mbarrier at {:#x}",
         address);
}

Mbarrier &Mbarriers::create(uint64_t address, uint32_t count, unsigned thread) {
  if (find(address))
    fail(Result::LaunchFailed, "there is already an mbarrier at {:#x}",
         address);
  if (all.size() == maxMbarriers)
    fail(Result::NotSupported, "only {} mbarriers are simulated", maxMbarriers);
  return all.emplace_back(all.size(), address, count, thread);
}

Mbarrier *Mbarriers::find(uint64_t address) {
  auto found = std::ranges::find(all, address, &Mbarrier::address);
  return found == all.end() ? nullptr : &*found;
}

void Mbarriers::fence(unsigned thread) {
  for (Mbarrier &mbarrier : all)
    mbarrier.isFenced |= mbarrier.creator == thread;
}

void Mbarriers::finishBlock() {
  for (const Mbarrier &mbarrier : all)
    mbarrier.requireCopiesFinished();
  all.clear();
  timedOut.clear();
}

} // namespace standin
