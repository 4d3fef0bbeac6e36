#include "runtime/startup/Launcher.h"

#include "runtime/support/Text.h"

namespace mc2::runtime {

namespace {

/// The names of a launcher's environment variables.
struct Launcher {
  const char *rank, *size;
  /// The ranks on this host, or else the number of hosts.
  const char *ranksOnHost, *hosts;
  /// Rank 0's host, or a list that starts with it.
  const char *root;
  /// Together these tell its jobs apart.
  std::array<const char *, 3> identity;
};

// mpirun and torchrun may themselves run under Slurm, so it comes last.
constexpr std::array<Launcher, 4> launchers{{
    {"RANK",
     "WORLD_SIZE",
     "LOCAL_WORLD_SIZE",
     nullptr,
     "MASTER_ADDR",
     {"MASTER_ADDR", "MASTER_PORT", "TORCHELASTIC_RESTART_COUNT"}},
    {"OMPI_COMM_WORLD_RANK",
     "OMPI_COMM_WORLD_SIZE",
     "OMPI_COMM_WORLD_LOCAL_SIZE",
     nullptr,
     nullptr,
     {"PMIX_NAMESPACE"}},
    {"SLURM_PROCID",
     "SLURM_STEP_NUM_TASKS",
     nullptr,
     "SLURM_STEP_NUM_NODES",
     "SLURM_STEP_NODELIST",
     {"SLURM_JOB_ID", "SLURM_STEP_ID"}},
    {"SLURM_PROCID",
     "SLURM_NTASKS",
     nullptr,
     "SLURM_NNODES",
     "SLURM_NODELIST",
     {"SLURM_JOB_ID", "SLURM_STEP_ID"}},
}};

} // namespace

static std::optional<std::string_view> valueOf(const char *variable) {
  return variable ? environmentValue(variable) : std::nullopt;
}

static const Launcher *findLauncher() {
  // A batch script has a rank and a size too, but runs alone.
  bool isBatchScript =
      valueOf("SLURM_JOB_NODELIST") && !valueOf("SLURM_STEP_ID");
  for (const Launcher &launcher : launchers)
    if (valueOf(launcher.rank) && valueOf(launcher.size))
      return isBatchScript && &launcher == &launchers.back() ? nullptr
                                                             : &launcher;
  return nullptr;
}

std::string launcherIdentity() {
  const Launcher *launcher = findLauncher();
  std::string identity;
  if (launcher && valueOf(launcher->identity[0]))
    for (const char *variable : launcher->identity)
      if (variable)
        identity += fmt::format("/{}", valueOf(variable).value_or(""));
  return identity;
}

std::optional<bool> launcherSpansHosts() {
  const Launcher *launcher = findLauncher();
  if (!launcher)
    return std::nullopt;
  if (auto local = valueOf(launcher->ranksOnHost))
    return local != valueOf(launcher->size);
  if (auto hosts = valueOf(launcher->hosts))
    return hosts != "1";
  return std::nullopt;
}

std::string firstHostOf(std::string_view list) {
  std::string host;
  while (!list.empty() && list.front() != ',') {
    size_t plain = std::min(list.find_first_of("[,"), list.size());
    host += list.substr(0, plain);
    list.remove_prefix(plain);
    if (list.starts_with('[')) {
      std::string_view range = list.substr(1, list.find(']') - 1);
      host += range.substr(0, range.find_first_of("-,"));
      list.remove_prefix(std::min(range.size() + 2, list.size()));
    }
  }
  return host;
}

std::optional<Job> jobFromLauncher(const Settings &settings) {
  const Launcher *launcher = findLauncher();
  if (!launcher)
    return std::nullopt;
  auto number = [](const char *variable, int min, int max) {
    return static_cast<int>(
        parseInteger(variable, valueOf(variable).value_or(""), min, max));
  };
  Job job{launcherIdentity()};
  job.size = number(launcher->size, 1, maxRanks);
  job.rank = number(launcher->rank, 0, job.size - 1);
  if (settings.root || job.size == 1)
    return job;
  if (job.name.empty() && settings.jobToken.empty())
    reject("{} is set, but neither {} nor MC2_JOB_TOKEN, which name the job",
           launcher->rank, launcher->identity[0]);

  std::optional<bool> spans = launcherSpansHosts();
  if (auto root = valueOf(launcher->root); root && spans != false)
    job.root = {.place = {firstHostOf(*root), std::nullopt},
                .isNeeded = spans.has_value()};
  else if (spans == true)
    reject("the job spans hosts, but its launcher does not say where rank 0 "
           "is; set MC2_ROOT=HOST:PORT");
  return job;
}

} // namespace mc2::runtime
