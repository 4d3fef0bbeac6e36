#include "test/cuda/driver/machine/Races.h"

#include "test/cuda/driver/Fault.h"

#include <bit>
#include <span>

namespace standin {

void RaceDetector::startBlock(unsigned clockCount) {
  blockTime = barrierTime = tick();
  blockTimes.push_back(blockTime);
  clocks.assign(clockCount, Clock{std::vector<Stamp>(clockCount)});
  fenceTimes.assign(clockCount, 0);
}

void RaceDetector::passBarrier() {
  barrierTime = tick();
  shareClocks(0, clocks.size());
}

void RaceDetector::passWarpBarrier(unsigned warp) {
  warpTimes[warp] = tick();
  shareClocks(size_t(warp) * warpSize, warpSize);
}

void RaceDetector::passProxyFence(unsigned firstThread, Mask lanes) {
  for (tick(); lanes; lanes &= lanes - 1)
    fenceTimes[firstThread + std::countr_zero(lanes)] = now;
}

void RaceDetector::shareClocks(size_t first, size_t count) {
  size_t end = std::min(first + count, clocks.size());
  for (size_t thread = first + 1; thread < end; ++thread)
    clocks[first].join(clocks[thread]);
  for (size_t thread = first + 1; thread < end; ++thread)
    clocks[thread] = clocks[first];
}

const Clock &RaceDetector::release(unsigned thread) {
  std::vector<Stamp> &times = clocks[thread].times;
  size_t warp = thread / warpSize;
  for (size_t other = warp * warpSize;
       other < std::min((warp + 1) * warpSize, times.size()); ++other)
    times[other] = std::max(times[other], warpTimes[warp]);
  times[thread] = tick();
  return clocks[thread];
}

Clock RaceDetector::knownToAllLanes(unsigned warp) const {
  const Clock *lanes = &clocks[size_t(warp) * warpSize];
  Clock known = lanes[0];
  for (unsigned lane = 1; lane < warpSize; ++lane)
    known.meet(lanes[lane]);
  return known;
}

// A stamp does not say which lanes or warps it stands for, so all must be
// known.
bool RaceDetector::isAcquired(Stamp stamp, unsigned thread) const {
  std::span<const Stamp> times = clocks[thread].times;
  Stamp who = stamp & whoBits;
  if (who < severalLanes)
    return stamp < times[who];
  if (who < severalWarps) {
    times = times.subspan(size_t(warpOf(stamp)) * warpSize);
    times = times.first(std::min<size_t>(times.size(), warpSize));
  }
  return std::ranges::all_of(times, [&](Stamp time) { return stamp < time; });
}

void RaceDetector::checkAsync(Access kind, unsigned thread, Stamp write,
                              Stamp read) const {
  if (!isBefore(write, thread))
    report(kind, write, "write");
  if (kind != Access::Read && !isBefore(read, thread))
    report(kind, read, "read");
  Stamp writer = write & whoBits;
  if (write && fenceTimes[thread] <= write &&
      (writer >= severalLanes || fenceTimes[writer] <= write))
    fail(Result::LaunchFailed,
         "no fence.proxy.async has followed an ordinary write");
}

Stamp RaceDetector::tick() {
  now += timeStep;
  if (now == 0)
    fail(Result::NotSupported,
         "the launch has more blocks and barriers than a stamp can count");
  return now;
}

void RaceDetector::report(Access kind, Stamp other,
                          const char *otherKind) const {
  Stamp who = other & whoBits;
  std::string threads = who < severalLanes ? fmt::format("thread {}", who)
                        : who < severalWarps
                            ? fmt::format("lanes of warp {}", warpOf(other))
                            : "several warps";
  auto block =
      std::ranges::upper_bound(blockTimes, other) - blockTimes.begin() - 1;
  fail(Result::LaunchFailed, "the {} races with a {} by {} of block {}",
       kind == Access::Read ? "read" : "write", otherKind, threads, block);
}

} // namespace standin
