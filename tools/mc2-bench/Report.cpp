#include "tools/mc2-bench/Report.h"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

namespace mc2::bench {

Report::Report(std::vector<std::string> peerNames, bool asJson)
    : peers(std::move(peerNames)), asJson(asJson), ratios(peers.size()) {
  if (asJson)
    return;
  fmt::print("A ratio above 1 means that mc2 is faster. The control is mc2 "
             "against itself.\n\n");
  fmt::print("{:<48}{:>10}{:>9}", "case", "mc2 ms", "control");
  for (const std::string &peer : peers)
    fmt::print("{:>15}{:>7}", peer + " ms", "ratio");
  fmt::print("\n");
}

void Report::add(const std::string &name, const Times &ours,
                 const Times &control, const std::vector<Times> &peerTimes) {
  double oursMs = 1e3 * median(ours);
  controlRatios.push_back(speedRatio(ours, control));
  std::string line = fmt::format("{:<48}{:>10.4f}{:>9.2f}", name, oursMs,
                                 controlRatios.back());
  for (size_t peer = 0; peer < peers.size(); ++peer) {
    if (peerTimes[peer].empty()) {
      line += fmt::format("{:>15}{:>7}", "-", "-");
      continue;
    }
    entries.push_back(
        {name, peers[peer], oursMs, 1e3 * median(peerTimes[peer])});
    ratios[peer].push_back(speedRatio(ours, peerTimes[peer]));
    line += fmt::format("{:>15.4f}{:>7.2f}", entries.back().peerMs,
                        ratios[peer].back());
  }
  if (!asJson) {
    fmt::print("{}\n", line);
    std::fflush(stdout);
  }
}

void Report::finish() const {
  if (asJson) {
    auto list = nlohmann::ordered_json::array();
    for (const Entry &entry : entries)
      list.push_back({{"case", entry.name},
                      {"ours_ms", entry.oursMs},
                      {"peer", entry.peer},
                      {"peer_ms", entry.peerMs}});
    fmt::print("{}\n", list.dump(2));
    return;
  }
  fmt::print("{:<58}{:>9.2f}", "geometric mean", geometricMean(controlRatios));
  for (const std::vector<double> &ofPeer : ratios)
    fmt::print("{:>22}", ofPeer.empty()
                             ? "-"
                             : fmt::format("{:.2f}", geometricMean(ofPeer)));
  fmt::print("\n");
}

} // namespace mc2::bench
