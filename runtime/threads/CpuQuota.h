// The CPU time that a cgroup allows, as under `docker run --cpus`.
#ifndef MC2_RUNTIME_THREADS_CPUQUOTA_H
#define MC2_RUNTIME_THREADS_CPUQUOTA_H

#include <cstdint>
#include <string>

namespace mc2::runtime {

/// Plain data, which can travel as bytes.
struct CpuQuota {
  /// Whole cores, rounded down but at least 1. It is 0 if there is no quota.
  int64_t cores = 0;
  /// The inode of the cgroup that sets it. Its processes share the quota.
  uint64_t group = 0;
};

/// The tightest quota of the process's cgroup and of its ancestors, in version
/// 1 or 2 of cgroups. `process` is its folder in /proc.
CpuQuota readCpuQuota(const std::string &process = "/proc/self");

/// How many threads can run at once, by the affinity mask and the quota.
int usableCores();

} // namespace mc2::runtime

#endif // MC2_RUNTIME_THREADS_CPUQUOTA_H
