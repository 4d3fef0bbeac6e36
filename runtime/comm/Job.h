// Who a rank is, and how a launcher tells it.
#ifndef MC2_RUNTIME_COMM_JOB_H
#define MC2_RUNTIME_COMM_JOB_H

#include <optional>
#include <string>

namespace mc2::runtime {

/// Rank 0 passes a descriptor for each rank in one message, which holds 253.
inline constexpr int maxRanks = 128;

struct Job {
  /// Ranks of one user that give the same name meet.
  std::string name;
  int rank = 0;
  int size = 1;
};

/// The job that mpirun, torchrun or srun started this process in, if any.
std::optional<Job> jobFromLauncher();

/// A name that no other job has, for ranks that we start ourselves.
std::string uniqueJobName();

} // namespace mc2::runtime

#endif // MC2_RUNTIME_COMM_JOB_H
