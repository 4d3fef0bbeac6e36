#include "harness/CommandLine.h"
#include "runtime/support/Error.h"
#include "tools/mc2-bench/Suites.h"

#include <cstdlib>
#include <fmt/format.h>
#include <unistd.h>
#include <vector>

using namespace mc2;

static constexpr std::string_view usage =
    R"(usage: mc2-bench [SUITE] [--quick] [--json]

Times mc2 beside other libraries, interleaved in one run.

SUITE     matmul        against oneDNN and OpenBLAS (the default)
          collectives   all-reduce on two ranks, against Open MPI
          compile       the JIT and its cache, against ops-compile
          crowding      8 ranks of 2 threads on few cores, against 2 ranks
          layers        norms, softmax, activations and attention, against PyTorch
          model         SmolLM2-135M in PyTorch, against PyTorch's own kernels and gloo
          moe           a mixture-of-experts layer, against PyTorch with gloo
          overlap       fused ops on a slow link, against their two halves
          quant         int8 and int4 weights against our own bf16; full int8 against oneDNN
--quick   fewer rounds, and in most suites fewer cases
--json    print a list of {"case", "ours_ms", "peer", "peer_ms"}
)";

using Suite =
    std::pair<std::string_view, void (*)(const bench::SuiteOptions &)>;
static constexpr std::array suites{
    Suite{"matmul", bench::runMatmulSuite},
    Suite{"collectives", bench::runCollectivesSuite},
    Suite{"compile", bench::runCompileSuite},
    Suite{"crowding", bench::runCrowdingSuite},
    Suite{"layers", bench::runLayersSuite},
    Suite{"model", bench::runModelSuite},
    Suite{"moe", bench::runMoeSuite},
    Suite{"overlap", bench::runOverlapSuite},
    Suite{"quant", bench::runQuantSuite}};

static Suite findSuite(std::string_view name) {
  std::vector<std::string_view> names;
  for (Suite suite : suites)
    if (names.emplace_back(suite.first) == name)
      return suite;
  runtime::reject("unknown suite '{}'; the suites are: {}", name,
                  fmt::join(names, ", "));
}

/// These tie OpenBLAS to kernels for an older CPU. It reads them as it is
/// loaded, so the program has to start again.
static void restartIfPeersAreHeldBack(char **argv) {
  bool found = false;
  for (const char *name : {"OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"})
    if (std::getenv(name))
      found = unsetenv(name) == 0;
  if (found && execv("/proc/self/exe", argv) != 0)
    runtime::failWithErrno("restart without OPENBLAS_CORETYPE");
}

int main(int argc, char **argv) {
  return harness::runTool("mc2-bench", [&] {
    bench::SuiteOptions options{.arguments = argv};
    auto suite = suites.front();
    for (harness::CommandLine line(argc, argv); !line.empty();) {
      if (line.flag("--help") || line.flag("-h")) {
        fmt::print("{}", usage);
        return;
      }
      if (line.flag("--quick"))
        options.isQuick = true;
      else if (line.flag("--json"))
        options.json = true;
      else
        suite = findSuite(line.positional());
    }
    restartIfPeersAreHeldBack(argv);
    suite.second(options);
  });
}
