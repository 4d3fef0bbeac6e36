// Prints results as a table while they come in, or at the end as JSON.
#ifndef MC2_TOOLS_MC2_BENCH_REPORT_H
#define MC2_TOOLS_MC2_BENCH_REPORT_H

#include "tools/mc2-bench/Timing.h"

#include <string>

namespace mc2::bench {

class Report {
public:
  /// `yardsticks` are further columns of the table. They are no peers, and so
  /// not in the JSON.
  Report(const std::vector<std::string> &peers, bool asJson,
         const std::vector<std::string> &yardsticks = {});

  /// `others` has the peers and then the yardsticks; it is empty for one that
  /// sat out. `control` is our own code once more, which shows the noise.
  void add(const std::string &name, const Times &ours, const Times &control,
           const std::vector<Times> &others);
  void finish() const;

private:
  struct Entry {
    std::string name, peer;
    double oursMs, peerMs;
  };

  struct Column {
    std::string name;
    bool isPeer;
    std::vector<double> ratios;
  };

  void printSummary(std::string_view title,
                    double (*summarize)(std::span<const double>)) const;

  bool asJson;
  std::vector<Column> columns;
  std::vector<Entry> entries;
};

} // namespace mc2::bench

#endif // MC2_TOOLS_MC2_BENCH_REPORT_H
