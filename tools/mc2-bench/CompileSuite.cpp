#include "mc2/jit.h"
#include "runtime/settings/Settings.h"
#include "tools/common/RankProcesses.h"
#include "tools/common/Tensor.h"
#include "tools/mc2-bench/Report.h"
#include "tools/mc2-bench/ScratchFolder.h"
#include "tools/mc2-bench/Suites.h"

#include <filesystem>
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
}

} // namespace mc2::bench
