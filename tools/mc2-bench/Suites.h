// The benchmark suites.
#ifndef MC2_TOOLS_MC2_BENCH_SUITES_H
#define MC2_TOOLS_MC2_BENCH_SUITES_H

namespace mc2::bench {

struct SuiteOptions {
  int rounds() const { return isQuick ? 3 : 9; }
  bool isQuick = false, json = false;
  /// Of this program.
  char **arguments = nullptr;
};

void runMatmulSuite(const SuiteOptions &options);
/// Starts this program again under mpirun.
void runCollectivesSuite(const SuiteOptions &options);
void runCompileSuite(const SuiteOptions &options);
void runCrowdingSuite(const SuiteOptions &options);
void runLayersSuite(const SuiteOptions &options);
void runModelSuite(const SuiteOptions &options);
void runMoeSuite(const SuiteOptions &options);
void runOverlapSuite(const SuiteOptions &options);
void runQuantSuite(const SuiteOptions &options);

} // namespace mc2::bench

#endif // MC2_TOOLS_MC2_BENCH_SUITES_H
