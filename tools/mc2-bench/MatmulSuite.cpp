// The plain matmul, on packed weights and on weights as the caller has them.
#include "runtime/settings/Settings.h"
#include "tools/mc2-bench/Misses.h"
#include "tools/mc2-bench/PeerProcess.h"
#include "tools/mc2-bench/Report.h"
#include "tools/mc2-bench/Roofline.h"

#include <algorithm>

namespace mc2::bench {

using namespace runtime;

namespace {

constexpr int mostThreads = 2;

/// The places in a round.
enum Place { Ours, Control, Level0, Roof, FirstPeer };

class MatmulSuite {
public:
  MatmulSuite(const SuiteOptions &options, std::vector<Layout> layouts)
      : options(options), layouts(std::move(layouts)) {}

  void run();

private:
  MatmulCase decode(const GridCase &each) const {
    return {each, each.variant % mostThreads + 1,
            layouts[each.variant / mostThreads]};
  }
  std::vector<std::string> introducePeers() const;
  std::vector<Turn> prepareTurns(const MatmulCase &each);
  double secondsAtTheRoof(const MatmulCase &each);
  void runCase(const MatmulCase &each, Report &report);
  void printShares() const;

  const SuiteOptions &options;
  std::vector<Layout> layouts;
  // These fork, and so come before the members that start threads.
  std::array<PeerProcess, 2> processes{PeerProcess(mkl),
                                       PeerProcess(strictMkl)};
  std::array<Peer, 2> peers{oneDnn(), openBlas()};
  Roofline roofline{mostThreads};
  Operands operands;
  Misses misses{0.85};
  std::vector<double> sharesOfPeak, sharesOfBandwidth;
};

} // namespace

static std::string nameOf(const MatmulCase &each) {
  return fmt::format("matmul {}{} threads={}", each.describe(),
                     each.layout == Layout::KByN   ? " w=KxN"
                     : each.layout == Layout::NByK ? " w=NxK"
                                                   : "",
                     each.threads);
}

/// Empty if no peer took part.
static Times fastestPeer(const std::vector<Times> &times) {
  Times fastest;
  for (const Times &peer : std::span(times).subspan(FirstPeer))
    if (!peer.empty() && (fastest.empty() || median(peer) < median(fastest)))
      fastest = peer;
  return fastest;
}

double MatmulSuite::secondsAtTheRoof(const MatmulCase &each) {
  double seconds = each.flops() / roofline.flopsPerSecond(each.threads);
  if (!each.isDecode())
    return seconds;
  return std::max(seconds, static_cast<double>(each.weightBytes()) /
                               roofline.bytesPerSecond(each.threads));
}

std::vector<Turn> MatmulSuite::prepareTurns(const MatmulCase &each) {
  Turn ours = turnOf(operands.prepareChecked(ourselves(), each));
  Turn atLevel0 = [ours] {
    setDeterministicLevel(0);
    double seconds = ours();
    setDeterministicLevel(invariantLevel);
    return seconds;
  };
  std::vector<Turn> turns{ours, ours, atLevel0,
                          [this, each] { return secondsAtTheRoof(each); }};
  for (const Peer &peer : peers) {
    std::function<void()> call = operands.prepareChecked(peer, each);
    turns.push_back(call ? turnOf(call) : Turn());
  }
  for (PeerProcess &process : processes)
    turns.push_back(process.prepareChecked(each));
  return turns;
}

void MatmulSuite::runCase(const MatmulCase &each, Report &report) {
  std::vector<Turn> turns = prepareTurns(each);
  std::vector<Times> times = takeTurns(turns, each.rounds(options));
  std::vector<Times> columns(times.begin() + FirstPeer, times.end());
  Times fastest = fastestPeer(times);
  columns.insert(columns.end(), {fastest, times[Level0], times[Roof]});
  report.add(nameOf(each), times[Ours], times[Control], columns);

  if (each.rows >= 512 || each.rows <= 4)
    (each.isDecode() ? sharesOfBandwidth : sharesOfPeak)
        .push_back(speedRatio(times[Ours], times[Roof]));
  if (fastest.empty() || options.isQuick)
    return;
  for (size_t place = Control; place < turns.size(); ++place)
    if (times[place] != fastest)
      turns[place] = nullptr;
  misses.check(nameOf(each), speedRatio(times[Ours], fastest), [&] {
    std::vector<Times> again = takeTurns(turns, each.rounds(options));
    return speedRatio(again[Ours], fastestPeer(again));
  });
}

std::vector<std::string> MatmulSuite::introducePeers() const {
  std::vector<std::string> names;
  fmt::print(options.notes(), "mc2 on {}", targetInEffect());
  for (const Peer &peer : peers)
    fmt::print(options.notes(), ", {} {}", names.emplace_back(peer.name),
               peer.version);
  for (const PeerProcess &process : processes)
    fmt::print(options.notes(), ", {} {}", names.emplace_back(process.name()),
               process.version());
  fmt::print(options.notes(), "; shapes are MxKxN.\n");
  return names;
}

void MatmulSuite::printShares() const {
  if (!sharesOfPeak.empty())
    fmt::print(options.notes(), "M >= 512 reaches {:.0f}% of the peak.\n",
               100 * geometricMean(sharesOfPeak));
  if (!sharesOfBandwidth.empty())
    fmt::print(options.notes(), "M <= 4 reaches {:.0f}% of the bandwidth.\n",
               100 * geometricMean(sharesOfBandwidth));
}

void MatmulSuite::run() {
  std::vector<GridCase> cases =
      selectCases(options, std::array{MC2_F32, MC2_BF16, MC2_F16},
                  mostThreads * static_cast<int>(layouts.size()),
                  [&](const GridCase &each) { return nameOf(decode(each)); });
  std::vector<std::string> names = introducePeers();
  for (int threads = 1; threads <= mostThreads; ++threads)
    fmt::print(options.notes(),
               "The roof at threads={} is {:.0f} GFLOP/s and {:.1f} GB/s.\n",
               threads, roofline.flopsPerSecond(threads) / 1e9,
               roofline.bytesPerSecond(threads) / 1e9);
  Report report(names, options.json, {"fastest", "level 0", "roofline"});
  for (const GridCase &each : cases)
    runCase(decode(each), report);
  report.finish();
  printShares();
  if (!options.isQuick)
    misses.print(options.notes(), "the fastest peer");
}

void runMatmulSuite(const SuiteOptions &options) {
  MatmulSuite(options, {Layout::Packed}).run();
}

void runUnpackedSuite(const SuiteOptions &options) {
  MatmulSuite(options, {Layout::KByN, Layout::NByK}).run();
}

} // namespace mc2::bench
