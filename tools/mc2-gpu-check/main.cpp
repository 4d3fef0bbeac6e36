// Checks that a CUDA card gives the bits of the numerics contract.
#include "runtime/threads/CpuQuota.h"
#include "tools/common/CommandLine.h"
#include "tools/common/Pattern.h"
#include "tools/mc2-gpu-check/Summary.h"
#include "tools/mc2-gpu-check/TensorCores.h"

#include <algorithm>

using namespace mc2;
using namespace mc2::checks;
using namespace mc2::runtime;

static constexpr std::string_view usage =
    R"(usage: mc2-gpu-check --contract numerics.md --library libmc2_ops.so [options]

Checks each digest of the numerics contract on a CUDA card, and compares each op
with the CPU, on one rank and on several. It goes on after a failure. The order
for tensor cores is skipped unless the card has compute capability 9.0.

--example LIB        also compare the ops of this library; may be repeated
--only PATTERN       the checks whose name this regular expression finds
--list               only print the names, such as "ops: exp 7x576x256 f32 on G"
--tiny               tiny sizes, and none of the large known answers
--output FILE        write each check's outcome and time
--processes N        so many ranks run at a time; by default one a core, up to 16
--limit-each SECONDS for one check; the default is 60
--limit-all SECONDS  no check begins after that; the default is 180

Exit status: 0 all passed or were skipped, 1 one failed or was not run, 2 bad usage.
)";

namespace {

struct Options {
  bool wantsHelp = false, wantsList = false, isTiny = false;
  std::string contract, library, only, output;
  std::vector<std::string> examples;
  Limits limits{
      .each = 60, .all = 180, .processes = std::min(usableCores(), 16)};
};

} // namespace

static Options parseOptions(harness::CommandLine line) {
  Options options;
  while (!line.empty()) {
    if (line.flag("--help") || line.flag("-h"))
      options.wantsHelp = true;
    else if (line.flag("--list"))
      options.wantsList = true;
    else if (line.flag("--tiny"))
      options.isTiny = true;
    else if (auto page = line.option("--contract"))
      options.contract = *page;
    else if (auto library = line.option("--library"))
      options.library = *library;
    else if (auto example = line.option("--example"))
      options.examples.emplace_back(*example);
    else if (auto pattern = line.option("--only"))
      options.only = *pattern;
    else if (auto file = line.option("--output"))
      options.output = *file;
    else if (auto count = line.option("--processes"))
      options.limits.processes = parseInteger("--processes", *count, 1, 256);
    else if (auto each = line.option("--limit-each"))
      options.limits.each = parseInteger("--limit-each", *each, 1, 86400);
    else if (auto all = line.option("--limit-all"))
      options.limits.all = parseInteger("--limit-all", *all, 1, 86400);
    else
      reject("unexpected argument '{}'; see --help", line.positional());
  }
  if (!options.wantsHelp &&
      (options.contract.empty() || options.library.empty()))
    reject("--contract and --library are needed; see --help");
  return options;
}

static std::vector<Sizes> chooseSizes(bool isTiny) {
  if (isTiny)
    return {{3, 141, 9}};
  // They have one row, rows that are aligned, ragged edges, and enough tiles to
  // fill a large card.
  return {{1, 1100, 333}, {7, 4096, 256}, {70, 301, 135}, {1300, 523, 1290}};
}

/// They stay for the life of the process, like the library.
static const KernelsByOp &kernelsOf(const Library &library) {
  static std::map<const Library *, KernelsByOp> all;
  return all.try_emplace(&library, readManifest(library.exported()))
      .first->second;
}

static std::vector<Check> listOpChecks(const Library &library,
                                       std::span<const Sizes> sizes) {
  std::vector<Check> checks;
  for (const auto &[op, kernels] : kernelsOf(library))
    for (const Kernel &kernel : kernels) {
      std::vector<Check> own = listExpertChecks(library, kernel, sizes);
      if (own.empty())
        own = listShardedChecks(library, kernel, sizes);
      std::ranges::move(own, std::back_inserter(checks));
    }
  return checks;
}

static std::vector<Check> listChecks(const Options &options,
                                     const Library &library) {
  std::vector<Sizes> sizes = chooseSizes(options.isTiny);
  std::vector<Check> checks =
      listDigestChecks(library, options.contract, options.isTiny);
  std::ranges::move(listOpChecks(library, sizes), std::back_inserter(checks));
  std::ranges::move(listLayoutChecks(library, sizes),
                    std::back_inserter(checks));
  for (Check &check : checks)
    if (check.name.starts_with(tensorCorePrefix))
      check.run = [run = check.run](const Rank &rank) {
        skipWithoutTensorCores(rank);
        run(rank);
      };
  for (const std::string &path : options.examples)
    for (Check &check : listOpChecks(Library::open(path), sizes)) {
      check.section = "examples";
      checks.push_back(std::move(check));
    }

  std::regex pattern = harness::parsePattern(options.only);
  std::erase_if(checks, [&](const Check &check) {
    return !std::regex_search(fullNameOf(check), pattern);
  });
  if (checks.empty())
    reject("'{}' is in the name of no check", options.only);
  return checks;
}

static void run(const Options &options) {
  const Library &library = Library::open(options.library);
  std::vector<Check> checks = listChecks(options, library);
  if (options.wantsList) {
    for (const Check &check : checks)
      fmt::print("{}\n", fullNameOf(check));
    return;
  }

  std::string_view cpuTarget = library.find("matmul").variantFor("").target;
  std::vector<Outcome> outcomes = runChecks(checks, options.limits, cpuTarget);
  printSummary(checks, outcomes);
  if (!options.output.empty())
    writeOutcomes(options.output, checks, outcomes);
  auto passed = std::ranges::count(outcomes, Outcome::Passed, &Outcome::state);
  auto skipped =
      std::ranges::count(outcomes, Outcome::Skipped, &Outcome::state);
  fmt::print("{} of {} checks passed{}{}; the CPU's target is {}.\n", passed,
             checks.size(), options.isTiny ? " at tiny sizes" : "",
             skipped != 0 ? fmt::format(", and {} were skipped", skipped) : "",
             cpuTarget);
  std::fflush(stdout);
  if (passed + skipped != std::ssize(checks))
    fail(MC2_SYSTEM_ERROR, "{} checks failed or were not run",
         checks.size() - passed - skipped);
}

int main(int argc, char **argv) {
  return harness::runTool("mc2-gpu-check", [&] {
    Options options = parseOptions({argc, argv});
    options.wantsHelp ? fmt::print("{}", usage) : run(options);
  });
}
