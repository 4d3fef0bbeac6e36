// Finds races. Blocks run one after another, and each byte keeps a stamp of its
// last write and of its last reads. An access races with a stamp that no
// barrier or mbarrier has ordered before it, whatever the values are.
#ifndef MC2_TEST_CUDA_DRIVER_MACHINE_RACES_H
#define MC2_TEST_CUDA_DRIVER_MACHINE_RACES_H

#include "test/cuda/driver/machine/Clock.h"
#include "test/cuda/driver/machine/Kernel.h"

#include <algorithm>
#include <cstring>

namespace standin {

/// From the top, a stamp holds a time, whether the access was atomic, and who
/// made it: a thread, several lanes of one warp, or several warps. It is 0 if
/// there was no access.
using Stamp = uint32_t;

enum class Access { Read, Write, Atomic };

/// `Count` values in a vector, since the optimiser does poorly on short loops.
template <unsigned Count, typename T>
[[gnu::always_inline]] inline auto loadVector(const T *values) {
  using Vector [[clang::ext_vector_type(Count)]] = T;
  Vector vector;
  std::memcpy(&vector, values, sizeof vector);
  return vector;
}

template <typename Vector>
[[gnu::always_inline]] inline bool any(Vector vector) {
  using Flags [[clang::ext_vector_type(__builtin_vectorelements(Vector))]] =
      bool;
  return __builtin_reduce_or(__builtin_convertvector(vector, Flags));
}

/// The order that barriers give to the accesses of one launch.
class RaceDetector {
public:
  /// Only a kernel with asynchronous instructions needs clocks for its threads.
  void startBlock(unsigned clockCount);
  void passBarrier();
  void passWarpBarrier(unsigned warp);
  void passProxyFence(unsigned firstThread, Mask lanes);

  Clock &clockOf(unsigned thread) { return clocks[thread]; }
  /// The thread's clock, with all that the thread has done so far.
  const Clock &release(unsigned thread);
  Clock knownToAllLanes(unsigned warp) const;

  Stamp stampOf(unsigned thread) const { return now | thread; }
  [[gnu::always_inline]] bool isBefore(Stamp stamp, unsigned thread) const {
    if (stamp < barrierTime)
      return stamp == 0 || stamp >= blockTime;
    unsigned warp = thread / warpSize;
    return (stamp & whoBits) == thread ||
           (stamp < warpTimes[warp] && warpOf(stamp) == warp) ||
           (!clocks.empty() && isAcquired(stamp, thread));
  }

  /// Checks a copy or a wgmma of the thread against a byte's ordinary accesses.
  void checkAsync(Access kind, unsigned thread, Stamp write, Stamp read) const;

  /// Checks an access to `Bytes` bytes with those stamps, and adds its own.
  template <Access Kind, unsigned Bytes>
  [[gnu::always_inline]] void record(unsigned thread, Stamp *writes,
                                     Stamp *reads) const {
    if (any((loadVector<Bytes>(writes) ^ *writes) |
            (loadVector<Bytes>(reads) ^ *reads))) [[unlikely]] {
      for (unsigned i = 0; i < Bytes; ++i)
        recordAlike<Kind, 1>(thread, writes + i, reads + i);
    } else {
      recordAlike<Kind, Bytes>(thread, writes, reads);
    }
  }

  /// Whether one more read could neither race nor change the stamps.
  template <unsigned Bytes>
  [[gnu::always_inline]] bool isReadByAll(const Stamp *reads) const {
    return !any(loadVector<Bytes>(reads) ^ (now | severalWarps));
  }

private:
  static constexpr Stamp severalLanes = 1024, severalWarps = 2047;
  static constexpr Stamp whoBits = 2047, atomicBit = 2048, timeStep = 4096;

  static unsigned warpOf(Stamp stamp) {
    Stamp who = stamp & whoBits;
    return who < severalLanes ? who / warpSize : who - severalLanes;
  }

  [[gnu::pure]] bool isAcquired(Stamp stamp, unsigned thread) const;
  /// Gives each of the threads what any of them knows.
  void shareClocks(size_t first, size_t count);

  /// A stamp that stands for both an earlier access and this thread's.
  [[gnu::always_inline]] Stamp join(Stamp stamp, unsigned thread) const {
    if (isBefore(stamp, thread))
      return now | thread;
    if (stamp < blockTime)
      return stamp;
    unsigned warp = thread / warpSize;
    return now | (warpOf(stamp) == warp ? severalLanes + warp : severalWarps);
  }

  template <Access Kind, unsigned Bytes>
  [[gnu::always_inline]] void recordAlike(unsigned thread, Stamp *writes,
                                          Stamp *reads) const {
    bool areBothAtomic = Kind == Access::Atomic && (*writes & atomicBit);
    if (!areBothAtomic && !isBefore(*writes, thread))
      report(Kind, *writes, "write");
    if (Kind == Access::Read) {
      std::fill_n(reads, Bytes, join(*reads, thread));
      return;
    }
    if (!isBefore(*reads, thread))
      report(Kind, *reads, "read");
    std::fill_n(writes, Bytes,
                Kind == Access::Atomic ? join(*writes, thread) | atomicBit
                                       : now | thread);
  }

  Stamp tick();
  [[noreturn]] void report(Access kind, Stamp other,
                           const char *otherKind) const;

  Stamp now = 0, blockTime = 0, barrierTime = 0;
  std::array<Stamp, 32> warpTimes = {};
  std::vector<Stamp> blockTimes;
  std::vector<Clock> clocks;
  /// The time of each thread's last fence.proxy.async.
  std::vector<Stamp> fenceTimes;
};

} // namespace standin

#endif // MC2_TEST_CUDA_DRIVER_MACHINE_RACES_H
