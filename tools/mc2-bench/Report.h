// Prints results as a table while they come in, or at the end as JSON.
#ifndef MC2_TOOLS_MC2_BENCH_REPORT_H
#define MC2_TOOLS_MC2_BENCH_REPORT_H

#include "tools/mc2-bench/Timing.h"

#include <string>

namespace mc2::bench {

class Report {
public:
  Report(std::vector<std::string> peerNames, bool asJson);

  /// `peerTimes` follows the order of the peers; it is empty for one that sat
  /// out. `control` is our own code once more, which shows the noise.
  void add(const std::string &name, const Times &ours, const Times &control,
           const std::vector<Times> &peerTimes);
  void finish() const;

private:
  struct Entry {
    std::string name, peer;
    double oursMs, peerMs;
  };

  std::vector<std::string> peers;
  bool asJson;
  std::vector<Entry> entries;
  std::vector<std::vector<double>> ratios;
  std::vector<double> controlRatios;
};

} // namespace mc2::bench

#endif // MC2_TOOLS_MC2_BENCH_REPORT_H
