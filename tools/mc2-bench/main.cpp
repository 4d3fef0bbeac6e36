#include "runtime/support/Error.h"
#include "runtime/support/Text.h"
#include "tools/common/CommandLine.h"
#include "tools/mc2-bench/Restart.h"

#include <algorithm>
#include <filesystem>
#include <fmt/format.h>
#include <unistd.h>
#include <vector>

using namespace mc2;

namespace {

struct Suite {
  std::string_view name, summary;
  void (*run)(const bench::SuiteOptions &);
  bool hasGrid = false;
};

} // namespace

static constexpr std::array suites{
    Suite{"matmul",
          "packed weights, against oneDNN, OpenBLAS and MKL (the default)",
          bench::runMatmulSuite, true},
    Suite{"unpacked", "the same on weights as the caller has them",
          bench::runUnpackedSuite, true},
    Suite{"fused",
          "the three fused ops on two ranks, against oneDNN with Open MPI, and "
          "gloo",
          bench::runFusedSuite, true},
    Suite{"calls", "tiny operands, from C and from Python",
          bench::runCallsSuite},
    Suite{"collectives", "all-reduce on two ranks, against Open MPI",
          bench::runCollectivesSuite},
    Suite{"compile", "the JIT and its cache, against ops-compile",
          bench::runCompileSuite},
    Suite{
        "compiled",
        "SmolLM2-135M under torch.compile, against eager PyTorch and Inductor",
        bench::runCompiledSuite},
    Suite{"crowding", "8 ranks of 2 threads on few cores, against 2 ranks",
          bench::runCrowdingSuite},
    Suite{"generate", "mc2-generate on two models, against llama.cpp",
          bench::runGenerateSuite, true},
    Suite{"group", "all-reduce through torch.distributed, against gloo",
          bench::runGroupSuite},
    Suite{"layers",
          "norms, softmax, activations and attention, against PyTorch",
          bench::runLayersSuite},
    Suite{"model",
          "SmolLM2-135M in PyTorch, against PyTorch's own kernels and gloo",
          bench::runModelSuite},
    Suite{"moe", "a mixture-of-experts layer, against PyTorch with gloo",
          bench::runMoeSuite},
    Suite{"overlap", "fused ops on a slow link, against their two halves",
          bench::runOverlapSuite},
    Suite{
        "quant",
        "int8 and int4 weights against our own bf16; full int8 against oneDNN",
        bench::runQuantSuite},
    Suite{"scaling", "ten times the M, the K or the calls",
          bench::runScalingSuite},
    Suite{"serve", "SmolLM2-135M in vLLM, against mc2-generate and two servers",
          bench::runServeSuite},
    Suite{"train", "a training step of SmolLM2-135M, against PyTorch with DDP",
          bench::runTrainSuite}};

static void printUsage() {
  fmt::print(
      R"(usage: mc2-bench [SUITE] [--quick] [--json] [--every N] [--only PATTERN]

Times mc2 beside other libraries, interleaved in one run.

--quick   fewer rounds and fewer cases
--every   in matmul, unpacked and fused: one case in N; the default is 4
--only    in those three: every case whose name this regular expression finds;
          in generate, it looks at "MODEL WEIGHTS", "start ..." and "compiled ..."
--json    print a list of {{"case", "ours_ms", "peer", "peer_ms"}}
--list    print the names of the suites that need no GPU

With MC2_TARGET=avx2, the peers are held to AVX2 as well. The suites are:

)");
  for (const Suite &suite : suites)
    fmt::print("{:<13}{}\n", suite.name, suite.summary);
  fmt::print("{:<13}{}\n", "gpu",
             "a CUDA card, against cuBLAS; see mc2-bench gpu --help");
}

/// `arguments` begins with the suite's name.
[[noreturn]] static void handOverToGpuSuite(char **arguments) {
  std::string program = std::filesystem::canonical("/proc/self/exe")
                            .replace_filename("mc2-bench-gpu");
  execv(program.c_str(), arguments);
  runtime::failWithErrno(fmt::format("start '{}'", program));
}

static std::vector<std::string_view> suiteNames() {
  std::vector<std::string_view> names(suites.size());
  std::ranges::transform(suites, names.begin(), &Suite::name);
  return names;
}

static Suite findSuite(std::string_view name) {
  const auto *found = std::ranges::find(suites, name, &Suite::name);
  if (name == "gpu")
    runtime::reject("the suite gpu must be named before any option");
  if (found == suites.end())
    runtime::reject("unknown suite '{}'; the suites are: {}, gpu", name,
                    fmt::join(suiteNames(), ", "));
  return *found;
}

int main(int argc, char **argv) {
  return harness::runTool("mc2-bench", [&] {
    if (argc > 1 && argv[1] == std::string_view("gpu"))
      handOverToGpuSuite(argv + 1);
    bench::SuiteOptions options{.arguments = argv};
    auto suite = suites.front();
    for (harness::CommandLine line(argc, argv); !line.empty();) {
      if (line.flag("--help") || line.flag("-h"))
        return printUsage();
      if (line.flag("--list"))
        return fmt::print("{}\n", fmt::join(suiteNames(), "\n"));
      if (line.flag("--quick"))
        options.isQuick = true;
      else if (auto count = line.option("--every"))
        options.every = runtime::parseInteger("--every", *count, 1, 9);
      else if (line.flag("--json"))
        options.json = true;
      else if (auto pattern = line.option("--only"))
        options.only = *pattern;
      else
        suite = findSuite(line.positional());
    }
    if ((!options.only.empty() || options.every != 0) && !suite.hasGrid)
      runtime::reject("the suite {} takes neither --only nor --every",
                      suite.name);
    bench::restartWithPeersSettings(options);
    suite.run(options);
  });
}
