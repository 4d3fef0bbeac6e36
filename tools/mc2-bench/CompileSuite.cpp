#include "mc2/jit.h"
#include "runtime/settings/Settings.h"
#include "tools/common/RankProcesses.h"
#include "tools/common/Tensor.h"
#include "tools/mc2-bench/Report.h"
#include "tools/mc2-bench/ScratchFolder.h"
#include "tools/mc2-bench/Suites.h"

#include <filesystem>
#include <fstream>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

namespace mc2::bench {

using namespace harness;
using namespace runtime;

/// In a new process each time, which has compiled and loaded nothing yet.
static double timeJit(const std::string &source,
                      const std::string &cacheOption) {
  Tensor seconds(MC2_F32, {1}, Tensor::Memory::SharedWithChildren);
  runInProcesses(1, [&](Communicator &) {
    std::array<const char *, 3> options{"-DDTYPE=bf16", cacheOption.c_str(),
                                        nullptr};
    const mc2_library *library = nullptr;
    Clock::time_point start = Clock::now();
    if (mc2_jit_compile(source.c_str(), nullptr, options.data(), &library) !=
        MC2_OK)
      fail(MC2_SYSTEM_ERROR, "{}", mc2_jit_messages());
    seconds.set(0, inSeconds(Clock::now() - start));
  });
  return seconds.get(0);
}

static double timeOpsCompile(const std::string &source,
                             const std::string &output) {
  std::string target(targetInEffect());
  std::array<const char *, 8> command{
      MC2_OPS_COMPILE, source.c_str(), "-DDTYPE=bf16", "--target",
      target.c_str(),  "-o",           output.c_str(), nullptr};
  Clock::time_point start = Clock::now();
  pid_t child = 0;
  int status = 0;
  if (posix_spawn(&child, MC2_OPS_COMPILE, nullptr, nullptr,
                  const_cast<char **>(command.data()), environ) != 0 ||
      waitpid(child, &status, 0) != child || status != 0)
    fail(MC2_SYSTEM_ERROR, "{} failed on {}", MC2_OPS_COMPILE, source);
  return inSeconds(Clock::now() - start);
}

/// Writes an op that puts so many parts side by side, with one `tensor.concat`
/// or with a `tensor.insert_slice` for each.
static std::string writeJoin(const std::filesystem::path &folder, int parts,
                             bool inserts) {
  std::string path = folder / fmt::format("join{}.mlir", parts);
  std::ofstream source(path);
  source << fmt::format("!X = tensor<?x64xf32>\n!Y = tensor<?x{}xf32>\n",
                        64 * parts)
         << "func.func @join(%v0: !X) -> !Y {\n"
            "%c0 = arith.constant 0 : index\n"
            "%m = tensor.dim %v0, %c0 : !X\n"
            "%y0 = tensor.empty(%m) : !Y\n";
  std::string values, types;
  for (int part = 1; part <= parts; ++part) {
    source << fmt::format("%v{} = arith.addf %v{}, %v0 : !X\n", part, part - 1);
    if (inserts)
      source << fmt::format(
          "%y{0} = tensor.insert_slice %v{0} into %y{1}[0, {2}] "
          "[%m, 64] [1, 1] : !X into !Y\n",
          part, part - 1, 64 * (part - 1));
    values += fmt::format("{}%v{}", part == 1 ? "" : ", ", part);
    types += part == 1 ? "!X" : ", !X";
  }
  if (!inserts)
    source << fmt::format("%y{} = tensor.concat dim(1) {} : ({}) -> !Y\n",
                          parts, values, types);
  source << fmt::format("return %y{} : !Y\n}}\n", parts);
  return path;
}

static void reportGrowth(const SuiteOptions &options,
                         const std::filesystem::path &folder) {
  constexpr int few = 20, many = 200;
  for (bool inserts : {false, true}) {
    std::array sources{writeJoin(folder, few, inserts),
                       writeJoin(folder, many, inserts)};
    std::array<Times, 2> times;
    for (int round = 0; round < std::min(options.rounds(), 3); ++round)
      for (size_t size : {0, 1})
        times[size].push_back(
            timeOpsCompile(sources[size], folder / "libjoin.so"));
    fmt::print(
        options.notes(),
        "{}: {} parts take {:.2f} s, and {} take {:.1f} times as long.\n",
        inserts ? "insert_slice" : "concat", few, median(times[0]), many,
        median(times[1]) / median(times[0]));
  }
}

void runCompileSuite(const SuiteOptions &options) {
  ScratchFolder scratch;
  const std::filesystem::path &folder = scratch.path;

  fmt::print(options.notes(), "One op in bf16 for {}; medians of {} rounds.\n",
             targetInEffect(), options.rounds());
  Report report({"ops-compile"}, options.json);
  for (std::string_view op :
       {"matmul_all_reduce", "matmul_reduce_scatter", "all_gather_matmul"}) {
    std::string source = fmt::format("{}/{}.mlir", MC2_OPS_SOURCES, op);
    std::string cached = "--cache=" + folder.string();
    timeJit(source, cached);
    std::array<Times, 2> misses, hits;
    Times aheadOfTime;
    for (int round = 0; round < options.rounds(); ++round) {
      for (size_t copy : {0, 1}) {
        misses[copy].push_back(timeJit(source, "--cache-mb=0"));
        hits[copy].push_back(timeJit(source, cached));
      }
      aheadOfTime.push_back(timeOpsCompile(source, folder / "libop.so"));
    }
    report.add(fmt::format("{} JIT", op), misses[0], misses[1], {aheadOfTime});
    report.add(fmt::format("{} cache hit", op), hits[0], hits[1],
               {aheadOfTime});
  }
  report.finish();
  reportGrowth(options, folder);
}

} // namespace mc2::bench
