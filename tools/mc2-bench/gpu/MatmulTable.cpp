#include "tools/mc2-bench/gpu/MatmulTable.h"

#include "tools/mc2-bench/gpu/MatmulProblem.h"

#include <algorithm>

namespace mc2::bench::gpu {

namespace {

/// What a group's geometric means are made of.
struct GroupFigures {
  size_t cases = 0;
  /// For each layout.
  std::array<std::vector<double>, 3> ratios;
  std::vector<double> bandwidthShares, peakShares;
};

} // namespace

static constexpr std::array layouts{Layout::Packed, Layout::NByK, Layout::KByN};
static constexpr std::string_view columns =
    "{:<24} {:>7} {:>7} {:>6} {:>4} {:>7} {:>7} {:>4} {:>4} {:>9}\n";

/// Ours on each layout, and then cuBLAS on two.
static std::vector<Timing> timeAll(const Bench &bench, const MatmulCase &each,
                                   MatmulProblem &problem) {
  std::array<Contender, 5> contenders;
  for (size_t index = 0; index < contenders.size(); ++index) {
    bool isOurs = index < layouts.size();
    Layout layout = layouts[isOurs ? index : index - 2];
    bench.results.attempt(
        fmt::format("{} {}", each.name(), nameOf(layout)), [&] {
          contenders[index] = isOurs ? problem.ours(bench.library, layout)
                                     : problem.cublas(layout);
        });
  }
  return bench.stopwatch.interleave(contenders);
}

static std::string microseconds(const Times &times) {
  return times.empty() ? "-" : fmt::format("{:.1f}", 1e6 * median(times));
}

static void printCase(const Bench &bench, const MatmulCase &each,
                      MatmulProblem &problem, GroupFigures &group) {
  std::vector<Timing> timings = timeAll(bench, each, problem);
  const Timing &packed = timings[0];
  Timing peer = fasterOf(timings[3], timings[4]);
  double moving = problem.bytes() / bench.ceilings.bytesPerSecond;
  // The peak of FMAs says nothing about tensor cores.
  double computing =
      each.usesTensorCores ? 0 : each.flops() / bench.ceilings.flopsPerSecond;

  std::array<std::string, 3> cells;
  for (size_t index = 0; index < layouts.size(); ++index) {
    const Timing &ours = timings[index];
    if (ours.empty()) {
      cells[index] = "FAILED";
      continue;
    }
    std::string name = fmt::format("{} {}", each.name(), layoutNames[index]);
    bench.results.add(name, ours, "ceiling", std::max(moving, computing));
    if (peer.empty()) {
      cells[index] = index == 0 ? "-" : microseconds(ours.card) + "us";
      continue;
    }
    bench.results.add(name, ours, "cuBLAS", median(peer.card));
    cells[index] = fmt::format("{:.2f}", group.ratios[index].emplace_back(
                                             speedRatio(ours.card, peer.card)));
  }

  auto share = [&](double floor, std::vector<double> &shares) {
    return packed.empty() || floor == 0
               ? "-"
               : fmt::format("{:.0f}%", 100 * shares.emplace_back(
                                                  floor / median(packed.card)));
  };
  bench.results.print(
      columns, each.name(), microseconds(packed.card), microseconds(peer.card),
      cells[0],
      packed.empty() || peer.empty()
          ? ""
          : fmt::format("±{:.0f}%",
                        100 * spreadOfRatio(packed.card, peer.card)),
      cells[1], cells[2], share(moving, group.bandwidthShares),
      share(computing, group.peakShares),
      microseconds(packed.host) + "/" + microseconds(peer.host));
}

static void printMeans(const Bench &bench, std::string_view name,
                       const GroupFigures &group) {
  // A mean without the cases that failed would flatter us.
  auto ratio = [&](size_t layout) {
    const std::vector<double> &ratios = group.ratios[layout];
    return ratios.size() == group.cases
               ? fmt::format("{:.2f}", geometricMean(ratios))
               : "-";
  };
  auto share = [&](const std::vector<double> &shares) {
    return shares.size() == group.cases
               ? fmt::format("{:.0f}%", 100 * geometricMean(shares))
               : "-";
  };
  bench.results.print("{:<24} {:>7} {:>14} {:>12} {:>7} {:>4} {:>4}\n", name,
                      fmt::format("of {}", group.cases), ratio(0), ratio(1),
                      ratio(2), share(group.bandwidthShares),
                      share(group.peakShares));
}

void printMatmulTable(const Bench &bench, std::span<const MatmulCase> cases) {
  if (cases.empty())
    return;
  bench.results.print(
      "\nTimes are in microseconds; mc2's weights are packed, and cuBLAS has "
      "its faster layout.\nUnder each layout of mc2's weights is cuBLAS's time "
      "over ours; without cuBLAS, our time.\nThen come our shares of the "
      "bandwidth and the FMA peak, and the host's time for a call.\n"
      "Cases with tc are in the order for tensor cores.\n");
  bench.results.print(columns, "MxKxN", "mc2", "cuBLAS", "packed", "", "NxK",
                      "KxN", "mem", "FMA", "host");
  std::map<std::string_view, GroupFigures> groups;
  for (const MatmulCase &each : cases)
    ++groups[each.group].cases;
  forEachProblem(bench, cases,
                 [&](const MatmulCase &each, MatmulProblem &problem) {
                   printCase(bench, each, problem, groups[each.group]);
                 });
  bench.results.print("Geometric means:\n");
  for (const auto &[name, group] : groups)
    printMeans(bench, name, group);
}

} // namespace mc2::bench::gpu
