#include "tools/mc2-bench/Roofline.h"

#include "runtime/settings/Settings.h"
#include "tools/mc2-bench/Grid.h"
#include "tools/mc2-bench/Timing.h"

#include <algorithm>
#include <atomic>

namespace mc2::bench {

/// Enough independent sums to fill two pipes of six stages.
static constexpr int chains = 12;
static constexpr int64_t turns = 1 << 17, pieceBytes = 4 << 20;

namespace {

template <int Lanes>
struct Loops {
  using Vector [[gnu::vector_size(4 * Lanes)]] = float;

  [[gnu::always_inline]] static float multiplyAdd(float factor) {
    std::array<Vector, chains> sums;
    for (int chain = 0; chain < chains; ++chain)
      sums[chain] = Vector{} + factor * static_cast<float>(chain);
    for (int64_t turn = 0; turn < turns; ++turn)
#pragma GCC unroll 12
      for (Vector &sum : sums)
        sum = sum * factor + factor;
    float total = 0;
    for (Vector &sum : sums)
      for (int lane = 0; lane < Lanes; ++lane)
        total += sum[lane];
    return total;
  }

  [[gnu::always_inline]] static float read(const std::byte *piece,
                                           int64_t streams) {
    constexpr int64_t ahead = 4096, burst = 256;
    std::array<Vector, burst / sizeof(Vector)> sums{};
    int64_t length = pieceBytes / streams;
    for (int64_t offset = 0; offset < length; offset += burst)
      for (int64_t stream = 0; stream < streams; ++stream) {
        const std::byte *at = piece + stream * length + offset;
        // Many streams keep the CPU's own prefetchers busy; few need help.
        for (int64_t line = 0; streams <= 4 && line < burst; line += 64)
          __builtin_prefetch(at + ahead / streams + line);
        for (size_t index = 0; index < sums.size(); ++index)
          sums[index] += reinterpret_cast<const Vector *>(at)[index];
      }
    float total = 0;
    for (Vector &sum : sums)
      for (int lane = 0; lane < Lanes; ++lane)
        total += sum[lane];
    return total;
  }
};

struct Probes {
  int lanes;
  float (*multiplyAdd)(float);
  float (*read)(const std::byte *, int64_t);
};

} // namespace

#define MC2_PROBES(Lanes, ...)                                                 \
  Probes {                                                                     \
    Lanes,                                                                     \
        [](float factor)                                                       \
            __VA_ARGS__ { return Loops<Lanes>::multiplyAdd(factor); },         \
        [](const std::byte *piece, int64_t streams)                            \
            __VA_ARGS__ { return Loops<Lanes>::read(piece, streams); }         \
  }

static Probes probes() {
#ifdef __x86_64__
  if (runtime::targetInEffect() == "avx512")
    return MC2_PROBES(16, __attribute__((target("avx512f"))));
  if (runtime::targetInEffect() == "avx2")
    return MC2_PROBES(8, __attribute__((target("avx2,fma"))));
#endif
  return MC2_PROBES(4, );
}

/// Keeps the loops from being computed at compile time, or not at all.
static std::atomic<float> half = 0.5F, sink;

Roofline::Roofline(int mostThreads)
    : pool(mostThreads), memory(MC2_U8, {uncachedBytes()}) {
  std::fill_n(memory.data(), memory.bytes(), std::byte{0x3F});
}

template <typename Work>
double Roofline::timeOnThreads(int threads, Work work) {
  mc2_task task = [](void *closure, int64_t number, int64_t) {
    sink = (*static_cast<Work *>(closure))(number);
  };
  return timeTurn([&] {
    pool.run(threads, threads, task, &work);
    nextPiece += threads;
  });
}

double Roofline::flopsPerSecond(int threads) {
  Probes loops = probes();
  return 2.0 * loops.lanes * chains * turns * threads /
         timeOnThreads(threads,
                       [&](int64_t) { return loops.multiplyAdd(half); });
}

double Roofline::bytesPerSecond(int threads) {
  Probes loops = probes();
  auto timeStreams = [&](int64_t streams) {
    return timeOnThreads(threads, [&](int64_t number) {
      int64_t piece = (nextPiece + number) % (memory.bytes() / pieceBytes);
      return loops.read(memory.data() + piece * pieceBytes, streams);
    });
  };
  return static_cast<double>(pieceBytes * threads) /
         std::min({timeStreams(1), timeStreams(4), timeStreams(8)});
}

} // namespace mc2::bench
