// The suite `mc2-bench gpu`. It is a program of its own because it must run
// where the other suites' peers and the compiler are not installed.
#include "runtime/device/cuda/Card.h"
#include "runtime/support/Error.h"
#include "runtime/support/Text.h"
#include "tools/common/CommandLine.h"
#include "tools/common/Pattern.h"
#include "tools/mc2-bench/gpu/LayerTable.h"
#include "tools/mc2-bench/gpu/MatmulTable.h"
#include "tools/mc2-bench/gpu/Sweep.h"

#include <algorithm>
#include <filesystem>
#include <fmt/format.h>

using namespace mc2;
using namespace mc2::bench::gpu;
using namespace mc2::runtime;

static constexpr std::string_view usage =
    R"(usage: mc2-bench gpu [options]

Times mc2's ops on a CUDA card, interleaved with cuBLAS if that is there, and
checks each result against the CPU's bits.

--quick          fewer rounds and fewer cases
--tiny           one round on tiny sizes, which only shows that the suite works
--only PATTERN   every case whose name this regular expression finds
--json           print a list of {"case", "ours_ms", "host_ms", "peer", "peer_ms"}
--output FILE    write that list to a file
--sweep PATH     compare schedules instead. PATH is a library with a matmul, or a
                 folder of those; it may be given several times
--layout NAME    the weights of a sweep: packed (the default), NxK or KxN
--library LIB    take the ops from this library, not from the bundled one
--cublas LIB     load this file as cuBLAS; `none` does without
--device N       the card; the default is 0

Exit status: 0 success, 1 a wrong result or another failure, 2 bad usage.
)";

namespace {

struct Options {
  bool wantsHelp = false, json = false;
  Scale scale = Scale::Full;
  Layout layout = Layout::Packed;
  int device = 0;
  std::string only, output, library, cublas;
  std::vector<Schedule> schedules;
};

} // namespace

static Layout parseLayout(std::string_view name) {
  const auto *found = std::ranges::find(layoutNames, name);
  if (found == layoutNames.end())
    reject("--layout is '{}', but must be one of {}", name,
           fmt::join(layoutNames, ", "));
  return static_cast<Layout>(found - layoutNames.begin());
}

static Options parseOptions(harness::CommandLine line) {
  Options options;
  options.library = std::filesystem::canonical("/proc/self/exe").parent_path() /
                    "../lib/libmc2_ops.so";
  while (!line.empty()) {
    if (line.flag("--help") || line.flag("-h"))
      options.wantsHelp = true;
    else if (line.flag("--quick"))
      options.scale = Scale::Quick;
    else if (line.flag("--tiny"))
      options.scale = Scale::Tiny;
    else if (line.flag("--json"))
      options.json = true;
    else if (auto pattern = line.option("--only"))
      options.only = *pattern;
    else if (auto file = line.option("--output"))
      options.output = *file;
    else if (auto path = line.option("--sweep"))
      std::ranges::copy(openSchedules(std::string(*path)),
                        std::back_inserter(options.schedules));
    else if (auto layout = line.option("--layout"))
      options.layout = parseLayout(*layout);
    else if (auto library = line.option("--library"))
      options.library = *library;
    else if (auto cublas = line.option("--cublas"))
      options.cublas = *cublas;
    else if (auto device = line.option("--device"))
      options.device = parseInteger("--device", *device, 0, 1023);
    else
      reject("unexpected argument '{}'; see --help", line.positional());
  }
  return options;
}

static void run(const Options &options) {
  bool isSweep = !options.schedules.empty();
  std::regex pattern = harness::parsePattern(options.only);
  std::vector<MatmulCase> matmuls = listMatmulCases(options.scale);
  std::erase_if(matmuls, [&](const MatmulCase &each) {
    return options.only.empty() ? isSweep && !each.isSwept
                                : !std::regex_search(each.name(), pattern);
  });
  std::vector<LayerCase> layers = listLayerCases(options.scale);
  std::erase_if(layers, [&](const LayerCase &each) {
    return isSweep || !std::regex_search(each.name, pattern);
  });
  if (matmuls.empty() && layers.empty())
    reject("'{}' is in the name of no case", options.only);

  const Library &library = Library::open(options.library);
  Stream stream(options.device);
  size_t leftOut = std::erase_if(matmuls, [&](const MatmulCase &each) {
    return each.usesTensorCores &&
           cuda::propertiesOf(options.device).capability !=
               cuda::hopperCapability;
  });
  std::optional<Cublas> cublas;
  if (options.cublas != "none")
    cublas = Cublas::load(stream, options.cublas);
  int rounds = options.scale == Scale::Full    ? 5
               : options.scale == Scale::Quick ? 3
                                               : 1;
  Stopwatch stopwatch(stream, rounds);
  Ceilings ceilings =
      measureCeilings(stream, stopwatch, options.scale == Scale::Tiny);
  Results results(options.json);
  results.print(
      "{}; {}\nMeasured: {:.0f} GB/s in a copy, and {:.1f} TFLOP/s of "
      "FMAs in f32. Medians of {} rounds.\n",
      stream.describeCard(),
      cublas ? "cuBLAS " + cublas->version() : "no cuBLAS",
      ceilings.bytesPerSecond / 1e9, ceilings.flopsPerSecond / 1e12, rounds);
  if (leftOut)
    results.print("{} cases for tensor cores need sm_90, and are left out.\n",
                  leftOut);

  Bench bench{stream,   library,       cublas, stopwatch,
              ceilings, options.scale, results};
  if (isSweep)
    printSweep(bench, options.schedules, matmuls, options.layout);
  else
    printMatmulTable(bench, matmuls);
  printLayerTable(bench, layers);
  results.finish(options.output);
}

int main(int argc, char **argv) {
  return harness::runTool("mc2-bench gpu", [&] {
    Options options = parseOptions({argc, argv});
    options.wantsHelp ? fmt::print("{}", usage) : run(options);
  });
}
