// The benchmark suites.
#ifndef MC2_TOOLS_MC2_BENCH_SUITES_H
#define MC2_TOOLS_MC2_BENCH_SUITES_H

namespace mc2::bench {

struct SuiteOptions {
  int rounds = 9;
  bool json = false;
};

void runMatmulSuite(const SuiteOptions &options);

} // namespace mc2::bench

#endif // MC2_TOOLS_MC2_BENCH_SUITES_H
