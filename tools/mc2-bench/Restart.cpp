#include "tools/mc2-bench/Restart.h"

#include "runtime/comm/Communicator.h"
#include "runtime/comm/startup/Launcher.h"
#include "runtime/support/Text.h"
#include "runtime/threads/Cpu.h"

#include <filesystem>
#include <map>
#include <mpi.h>
#include <unistd.h>

namespace mc2::bench {

using namespace runtime;

[[noreturn]] static void restart(std::vector<const char *> command,
                                 char **arguments) {
  std::string self = std::filesystem::read_symlink("/proc/self/exe");
  command.push_back(self.c_str());
  while (*++arguments)
    command.push_back(*arguments);
  command.push_back(nullptr);
  execv(command.front(), const_cast<char **>(command.data()));
  failWithErrno(fmt::format("start {}", command.front()));
}

void restartWithPeersSettings(const SuiteOptions &options) {
  // An empty value unsets. The first two would tie OpenBLAS to an older CPU.
  // The others let idle threads spin for some milliseconds: across the calls of
  // a turn, but not long into the next contender's.
  std::map<std::string, std::string> settings{{"OPENBLAS_CORETYPE", ""},
                                              {"OPENBLAS_L2_SIZE", ""},
                                              {"OPENBLAS_THREAD_TIMEOUT", "24"},
                                              {"KMP_BLOCKTIME", "10"}};
  if (targetInEffect() == "avx2" && supportedTargets().front() != "avx2") {
    settings["ATEN_CPU_CAPABILITY"] = "avx2";
    settings["MKL_ENABLE_INSTRUCTIONS"] = "AVX2";
    settings["ONEDNN_MAX_CPU_ISA"] = "AVX2";
    settings["OPENBLAS_CORETYPE"] = "Haswell";
  }
  bool hasChanged = false;
  for (const auto &[name, value] : settings) {
    hasChanged |= environmentValue(name.c_str()).value_or("") != value;
    if (value.empty())
      unsetenv(name.c_str());
    else
      setenv(name.c_str(), value.c_str(), /*replace=*/1);
  }
  if (hasChanged)
    restart({}, options.arguments);
}

void runUnderMpirun(const SuiteOptions &options,
                    const std::function<void(Communicator &)> &body) {
  if (!environmentValue("OMPI_COMM_WORLD_RANK"))
    restart({MC2_MPIRUN, "--allow-run-as-root", "--use-hwthread-cpus",
             "--bind-to", "hwthread", "--map-by", "core", "-n", "2"},
            options.arguments);
  MPI_Init(nullptr, nullptr);
  Communicator comm(jobFromLauncher(loadSettings()).value_or(Job()));
  body(comm);
  MPI_Finalize();
}

} // namespace mc2::bench
