#include "harness/CommandLine.h"
#include "runtime/support/Error.h"
#include "tools/mc2-bench/Suites.h"

#include <cstdlib>
#include <unistd.h>

using namespace mc2;

static constexpr std::string_view usage =
    R"(usage: mc2-bench [SUITE] [--quick] [--json]

Times mc2 beside other libraries, interleaved in one run.

SUITE     matmul (the default)
--quick   fewer rounds
--json    print a list of {"case", "ours_ms", "peer", "peer_ms"}
)";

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
    bench::SuiteOptions options;
    for (harness::CommandLine line(argc, argv); !line.empty();) {
      if (line.flag("--help") || line.flag("-h")) {
        fmt::print("{}", usage);
        return;
      }
      if (line.flag("--quick"))
        options.rounds = 3;
      else if (line.flag("--json"))
        options.json = true;
      else if (std::string_view suite = line.positional(); suite != "matmul")
        runtime::reject("unknown suite '{}'; the suites are: matmul", suite);
    }
    restartIfPeersAreHeldBack(argv);
    bench::runMatmulSuite(options);
  });
}
