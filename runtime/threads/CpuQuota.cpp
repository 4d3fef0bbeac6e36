#include "runtime/threads/CpuQuota.h"

#include "runtime/support/Text.h"
#include "runtime/threads/Cpu.h"

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <sys/stat.h>

namespace mc2::runtime {

namespace fs = std::filesystem;

static bool listsCpu(std::string_view controllers) {
  return std::ranges::count(split(controllers, ','), "cpu") != 0;
}

static CpuQuota quotaOf(const fs::path &group, bool isUnified) {
  // No quota is "max" in version 2, and -1 in version 1.
  int64_t time = 0, period = 0;
  if (isUnified) {
    std::ifstream(group / "cpu.max") >> time >> period;
  } else {
    std::ifstream(group / "cpu.cfs_quota_us") >> time;
    std::ifstream(group / "cpu.cfs_period_us") >> period;
  }
  struct stat status{};
  if (time <= 0 || period <= 0 || stat(group.c_str(), &status) != 0)
    return {};
  return {std::max<int64_t>(1, time / period), status.st_ino};
}

/// The process's cgroup, from the root of the hierarchy. Empty if it has none.
static fs::path findGroup(const std::string &process, bool isUnified) {
  std::ifstream file(process + "/cgroup");
  std::string number, controllers, path;
  while (std::getline(file, number, ':') &&
         std::getline(file, controllers, ':') && std::getline(file, path))
    if (isUnified ? controllers.empty() : listsCpu(controllers))
      return path;
  return {};
}

CpuQuota readCpuQuota(const std::string &process) {
  CpuQuota tightest;
  std::ifstream mounts(process + "/mountinfo");
  for (std::string line; std::getline(mounts, line);) {
    // The root and the mount point are fields 3 and 4. The type, the source and
    // the options come last.
    std::vector<std::string_view> fields = split(line, ' ');
    if (fields.size() < 10)
      continue;
    std::string_view type = fields[fields.size() - 3];
    bool isUnified = type == "cgroup2";
    if (!isUnified && (type != "cgroup" || !listsCpu(fields.back())))
      continue;
    // A container sees only a part of the hierarchy.
    fs::path inside =
        findGroup(process, isUnified).lexically_relative(fields[3]);
    if (inside.empty() || *inside.begin() == "..")
      continue;
    fs::path group;
    for (const fs::path &step : "." / inside) {
      CpuQuota quota = quotaOf(fields[4] / (group /= step), isUnified);
      if (quota.cores != 0 &&
          (tightest.cores == 0 || quota.cores < tightest.cores))
        tightest = quota;
    }
  }
  return tightest;
}

int usableCores() {
  cpu_set_t allowed = allowedCores();
  int64_t cores = CPU_COUNT(&allowed), quota = readCpuQuota().cores;
  return static_cast<int>(quota == 0 ? cores : std::min(cores, quota));
}

} // namespace mc2::runtime
