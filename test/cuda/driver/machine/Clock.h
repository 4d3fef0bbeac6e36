// A vector clock: what a thread knows to have finished. An arrival at an
// mbarrier passes it on to those who wait for that phase.
#ifndef MC2_TEST_CUDA_DRIVER_MACHINE_CLOCK_H
#define MC2_TEST_CUDA_DRIVER_MACHINE_CLOCK_H

#include <algorithm>
#include <array>
#include <cstdint>
#include <vector>

namespace standin {

constexpr unsigned maxMbarriers = 64;

struct Clock {
  /// For each thread, the time before which its accesses are known.
  std::vector<uint32_t> times;
  /// For each warp, how many of its wgmmas have finished.
  std::array<uint32_t, 32> wgmmas = {};
  /// For each mbarrier, how many of its phases have completed.
  std::array<uint32_t, maxMbarriers> phases = {};

  /// Adds what the other knows.
  void join(const Clock &other) {
    combine(other, [](uint32_t a, uint32_t b) { return std::max(a, b); });
  }
  /// Keeps only what the other knows too.
  void meet(const Clock &other) {
    combine(other, [](uint32_t a, uint32_t b) { return std::min(a, b); });
  }

private:
  template <typename Choose>
  void combine(const Clock &other, Choose choose) {
    auto apply = [&](auto &ours, const auto &theirs) {
      for (size_t i = 0; i < theirs.size(); ++i)
        ours[i] = choose(ours[i], theirs[i]);
    };
    times.resize(std::max(times.size(), other.times.size()));
    apply(times, other.times);
    apply(wgmmas, other.wgmmas);
    apply(phases, other.phases);
  }
};

} // namespace standin

#endif // MC2_TEST_CUDA_DRIVER_MACHINE_CLOCK_H
