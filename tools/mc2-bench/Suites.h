// The benchmark suites.
#ifndef MC2_TOOLS_MC2_BENCH_SUITES_H
#define MC2_TOOLS_MC2_BENCH_SUITES_H

#include <cstdio>
#include <string>

namespace mc2::bench {

struct SuiteOptions {
  int rounds() const { return isQuick ? 3 : 9; }
  /// Where text goes that is no result.
  std::FILE *notes() const { return json ? stderr : stdout; }

  bool isQuick = false, json = false;
  /// Of a grid, one case in this many runs. 0 leaves it to the other options.
  int every = 0;
  /// If not empty, a pattern for the names of the cases.
  std::string only;
  /// Of this program.
  char **arguments = nullptr;
};

void runCallsSuite(const SuiteOptions &options);
void runCollectivesSuite(const SuiteOptions &options);
void runCompileSuite(const SuiteOptions &options);
void runCompiledSuite(const SuiteOptions &options);
void runCrowdingSuite(const SuiteOptions &options);
void runFusedSuite(const SuiteOptions &options);
void runGenerateSuite(const SuiteOptions &options);
void runServeSuite(const SuiteOptions &options);
void runTrainSuite(const SuiteOptions &options);
void runGroupSuite(const SuiteOptions &options);
void runLayersSuite(const SuiteOptions &options);
void runMatmulSuite(const SuiteOptions &options);
void runModelSuite(const SuiteOptions &options);
void runMoeSuite(const SuiteOptions &options);
void runOverlapSuite(const SuiteOptions &options);
void runQuantSuite(const SuiteOptions &options);
void runScalingSuite(const SuiteOptions &options);
void runUnpackedSuite(const SuiteOptions &options);

} // namespace mc2::bench

#endif // MC2_TOOLS_MC2_BENCH_SUITES_H
