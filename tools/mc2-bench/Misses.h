// Tells a case that is too slow from a moment in which the machine was.
#ifndef MC2_TOOLS_MC2_BENCH_MISSES_H
#define MC2_TOOLS_MC2_BENCH_MISSES_H

#include <cstdio>
#include <fmt/format.h>
#include <functional>
#include <string>
#include <vector>

namespace mc2::bench {

class Misses {
public:
  explicit Misses(double floor) : floor(floor) {}

  /// A case misses if its ratio is under the floor three times running.
  void check(const std::string &name, double ratio,
             const std::function<double()> &measureAgain) {
    std::vector<double> ratios{ratio};
    while (ratios.back() < floor && ratios.size() < 3)
      ratios.push_back(measureAgain());
    if (ratios.back() < floor)
      lines += fmt::format("  {}: {:.2f}\n", name, fmt::join(ratios, ", "));
  }

  void print(std::FILE *out, std::string_view peer) const {
    fmt::print(out, "Under {} of {} three times running:{}{}", floor, peer,
               lines.empty() ? " none\n" : "\n", lines);
  }

private:
  double floor;
  std::string lines;
};

} // namespace mc2::bench

#endif // MC2_TOOLS_MC2_BENCH_MISSES_H
