#include "runtime/comm/Job.h"

#include "runtime/support/Error.h"
#include "runtime/support/Settings.h"

#include <array>
#include <random>
#include <unistd.h>

namespace mc2::runtime {

namespace {

/// The names of a launcher's environment variables.
struct Launcher {
  const char *rank, *size, *ranksOnHost;
  /// Together these tell its jobs apart.
  std::array<const char *, 3> identity;
};

// mpirun and torchrun may themselves run under Slurm, so it comes last. Its
// step variables are set by srun, but not in a batch script.
constexpr std::array<Launcher, 3> launchers{{
    {"RANK",
     "WORLD_SIZE",
     "LOCAL_WORLD_SIZE",
     {"MASTER_ADDR", "MASTER_PORT", "TORCHELASTIC_RESTART_COUNT"}},
    {"OMPI_COMM_WORLD_RANK",
     "OMPI_COMM_WORLD_SIZE",
     "OMPI_COMM_WORLD_LOCAL_SIZE",
     {"PMIX_NAMESPACE"}},
    {"SLURM_PROCID",
     "SLURM_STEP_NUM_TASKS",
     "SLURM_STEP_TASKS_PER_NODE",
     {"SLURM_JOB_ID", "SLURM_STEP_ID"}},
}};

} // namespace

std::optional<Job> jobFromLauncher() {
  for (const Launcher &launcher : launchers) {
    auto rank = environmentValue(launcher.rank);
    auto size = environmentValue(launcher.size);
    if (!rank || !size)
      continue;
    Job job;
    job.size =
        static_cast<int>(parseInteger(launcher.size, *size, 1, maxRanks));
    job.rank =
        static_cast<int>(parseInteger(launcher.rank, *rank, 0, job.size - 1));
    if (auto local = environmentValue(launcher.ranksOnHost);
        local && local != size)
      reject("{} is {} and {} is {}, but all ranks must be on one host",
             launcher.size, *size, launcher.ranksOnHost, *local);
    if (!environmentValue(launcher.identity[0]))
      reject("{} is set, but {}, which names the job, is not", launcher.rank,
             launcher.identity[0]);
    for (const char *variable : launcher.identity)
      if (variable)
        job.name += fmt::format("/{}", environmentValue(variable).value_or(""));
    return job;
  }
  return std::nullopt;
}

std::string uniqueJobName() {
  std::random_device random;
  return fmt::format("{}-{:08x}{:08x}", getpid(), random(), random());
}

} // namespace mc2::runtime
