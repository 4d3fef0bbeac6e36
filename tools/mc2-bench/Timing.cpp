#include "tools/mc2-bench/Timing.h"

#include "runtime/comm/collectives/Collectives.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <ctime>
#include <thread>

namespace mc2::bench {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

void awaitIdleThreads() {
  constexpr std::clock_t busy = CLOCKS_PER_SEC / 1000;
  for (int attempt = 0; attempt < 200; ++attempt) {
    std::clock_t before = std::clock();
    std::this_thread::sleep_for(5ms);
    if (std::clock() - before < busy)
      return;
  }
}

static std::vector<double> repeatFor(const std::function<void()> &call,
                                     Clock::duration budget) {
  std::vector<double> times;
  for (Clock::time_point now = Clock::now(), end = now + budget; now < end;) {
    Clock::time_point start = now;
    call();
    now = Clock::now();
    times.push_back(std::chrono::duration<double>(now - start).count());
  }
  return times;
}

double timeTurn(const std::function<void()> &call) {
  constexpr auto turn = 30ms;
  // This wakes its threads and fills the caches, which a long call never feels.
  std::vector<double> warmUp = repeatFor(call, 10ms);
  if (warmUp.front() > 3 * runtime::inSeconds(turn))
    return warmUp.front();
  return median(repeatFor(call, turn));
}

Turn turnOf(std::function<void()> call) {
  return [call = std::move(call)] { return timeTurn(call); };
}

std::vector<Times> takeTurns(std::span<const Turn> turns, int rounds,
                             const std::function<void()> &beforeRound) {
  std::vector<Times> times(turns.size());
  for (int round = 0; round < rounds; ++round) {
    if (beforeRound)
      beforeRound();
    for (size_t turn = 0; turn < turns.size(); ++turn) {
      size_t index = (round + turn) % turns.size();
      if (!turns[index])
        continue;
      awaitIdleThreads();
      times[index].push_back(turns[index]());
    }
  }
  return times;
}

std::vector<Times>
timeInterleaved(std::span<const std::function<void()>> contenders, int rounds) {
  std::vector<Turn> turns;
  for (const std::function<void()> &call : contenders)
    turns.push_back(turnOf(call));
  return takeTurns(turns, rounds);
}

/// Seconds per call, until the last rank is done.
static double timeBatch(runtime::Communicator &comm,
                        const std::function<void()> &call, int64_t calls) {
  runtime::barrier(comm);
  Clock::time_point start = Clock::now();
  for (int64_t turn = 0; turn < calls; ++turn)
    call();
  double own = runtime::inSeconds(Clock::now() - start), longest = 0;
  runtime::allReduce(comm, &own, &longest, 1, MC2_F64, MC2_MAX);
  return longest / static_cast<double>(calls);
}

Turn turnTogether(runtime::Communicator &comm, std::function<void()> call) {
  constexpr double batchSeconds = 0.008, turnSeconds = 0.03;
  double estimate = timeBatch(comm, call, 1);
  return [&comm, call = std::move(call), estimate]() mutable {
    std::vector<double> batches;
    for (double spent = 0; spent < turnSeconds;) {
      double calls = std::ceil(batchSeconds / estimate);
      estimate = timeBatch(comm, call, static_cast<int64_t>(calls));
      batches.push_back(estimate);
      spent += estimate * calls;
    }
    return median(batches);
  };
}

std::vector<Times>
timeTogether(runtime::Communicator &comm,
             std::span<const std::function<void()>> contenders, int rounds,
             const std::function<void()> &beforeRound) {
  std::vector<Turn> turns;
  for (const std::function<void()> &call : contenders)
    turns.push_back(turnTogether(comm, call));
  return takeTurns(turns, rounds, beforeRound);
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

double geometricMean(std::span<const double> values) {
  double logarithms = 0;
  for (double value : values)
    logarithms += std::log(value);
  return std::exp(logarithms / static_cast<double>(values.size()));
}

static std::vector<double> sortedRatios(const Times &ours, const Times &peer) {
  std::vector<double> ratios(ours.size());
  std::ranges::transform(peer, ours, ratios.begin(), std::divides());
  std::ranges::sort(ratios);
  return ratios;
}

double speedRatio(const Times &ours, const Times &peer) {
  return median(sortedRatios(ours, peer));
}

double spreadOfRatio(const Times &ours, const Times &peer) {
  std::vector<double> ratios = sortedRatios(ours, peer);
  size_t quarter = ratios.size() / 4;
  return (ratios[ratios.size() - 1 - quarter] - ratios[quarter]) / 2 /
         median(ratios);
}

} // namespace mc2::bench
