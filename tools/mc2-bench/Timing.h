// Times contenders against each other on a machine whose speed drifts.
#ifndef MC2_TOOLS_MC2_BENCH_TIMING_H
#define MC2_TOOLS_MC2_BENCH_TIMING_H

#include <functional>
#include <span>
#include <vector>

namespace mc2::runtime {
class Communicator;
} // namespace mc2::runtime

namespace mc2::bench {

/// Seconds per call, one figure for each round.
using Times = std::vector<double>;

/// Times one contender for a moment, and gives its seconds per call.
using Turn = std::function<double()>;

double timeTurn(const std::function<void()> &call);
Turn turnOf(std::function<void()> call);
/// For a call that all ranks of `comm` make together, equally often.
Turn turnTogether(runtime::Communicator &comm, std::function<void()> call);

/// A library's idle threads spin for a while, on cores that the next one needs.
void awaitIdleThreads();

/// Each round gives each contender a turn, and starts with another. An empty
/// turn gets no times.
std::vector<Times> takeTurns(std::span<const Turn> turns, int rounds,
                             const std::function<void()> &beforeRound = {});
std::vector<Times>
timeInterleaved(std::span<const std::function<void()>> contenders, int rounds);

/// The same on all ranks of `comm`.
std::vector<Times>
timeTogether(runtime::Communicator &comm,
             std::span<const std::function<void()>> contenders, int rounds,
             const std::function<void()> &beforeRound = {});

double median(std::vector<double> values);
double geometricMean(std::span<const double> values);

/// How many times faster `ours` was than `peer`: the median over the rounds.
double speedRatio(const Times &ours, const Times &peer);
/// Half the distance between that ratio's quartiles, as a share of it.
double spreadOfRatio(const Times &ours, const Times &peer);

} // namespace mc2::bench

#endif // MC2_TOOLS_MC2_BENCH_TIMING_H
