#include "tools/mc2-bench/Report.h"

#include "runtime/support/Error.h"

#include <algorithm>
#include <fmt/core.h>
#include <nlohmann/json.hpp>

namespace mc2::bench {

static constexpr int nameWidth = 52, timeWidth = 10, columnWidth = 12;

Report::Report(const std::vector<std::string> &peers, bool asJson,
               const std::vector<std::string> &yardsticks)
    : asJson(asJson), columns{{"control", false}} {
  for (const std::string &name : peers)
    columns.push_back({name, true});
  for (const std::string &name : yardsticks)
    columns.push_back({name, false});
  if (asJson)
    return;
  fmt::print(
      "Each column is that one's time over mc2's, with its spread: above "
      "1, mc2 is faster.\nThe control is mc2 against itself.\n\n");
  fmt::print("{:<{}}{:>{}}", "case", nameWidth, "mc2 ms", timeWidth);
  for (const Column &column : columns)
    fmt::print("{:>{}}", column.name, columnWidth);
  fmt::print("\n");
}

void Report::add(const std::string &name, const Times &ours,
                 const Times &control, const std::vector<Times> &others) {
  double oursMs = 1e3 * median(ours);
  std::string line =
      fmt::format("{:<{}}{:>{}.4f}", name, nameWidth, oursMs, timeWidth);
  for (size_t index = 0; index < columns.size(); ++index) {
    Column &column = columns[index];
    const Times &times = index == 0 ? control : others[index - 1];
    std::string cell = "-";
    if (!times.empty()) {
      if (column.isPeer)
        entries.push_back({name, column.name, oursMs, 1e3 * median(times)});
      column.ratios.push_back(speedRatio(ours, times));
      cell = fmt::format("{:.2f} ±{:2.0f}%", column.ratios.back(),
                         100 * spreadOfRatio(ours, times));
    }
    line += fmt::format("{:>{}}", cell, columnWidth);
  }
  if (!asJson) {
    fmt::print("{}\n", line);
    if (std::fflush(stdout) != 0)
      runtime::failWithErrno("write to standard output");
  }
}

void Report::printSummary(std::string_view title,
                          double (*summarize)(std::span<const double>)) const {
  fmt::print("{:<{}}", title, nameWidth + timeWidth);
  for (const Column &column : columns)
    fmt::print("{:>{}}",
               column.ratios.empty()
                   ? "-"
                   : fmt::format("{:.2f}     ", summarize(column.ratios)),
               columnWidth);
  fmt::print("\n");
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
  printSummary("geometric mean", geometricMean);
  printSummary("lowest", [](std::span<const double> ratios) {
    return std::ranges::min(ratios);
  });
}

} // namespace mc2::bench
