// Who a rank is, and where it finds the others.
#ifndef MC2_RUNTIME_COMM_STARTUP_JOB_H
#define MC2_RUNTIME_COMM_STARTUP_JOB_H

#include "runtime/settings/Settings.h"
#include "runtime/support/Token.h"

namespace mc2::runtime {

struct Job {
  /// Ranks of one user that give the same name and MC2_JOB_TOKEN meet.
  std::string name;
  int rank = 0;
  int size = 1;

  /// Where ranks on other hosts call, if there may be any.
  struct Root {
    HostAndPort place;
    /// Without a port, it is among those from here, or from HCCL_IF_BASE_PORT.
    std::optional<int> basePort;
    /// Whether some ranks are known to be elsewhere.
    bool isNeeded = true;
    /// The machine that it is on, if that is known. If not, rank 0 is there.
    std::optional<Token> machine;
  };
  std::optional<Root> root;

  /// What a rank table says of this rank.
  std::string server, supernode, address;

  /// Such a name is the job's secret too, and no other job can have it.
  bool hasRandomName = false;
};

/// Fails unless `rank` and `size` are possible.
void requireRank(int rank, int size);

/// Equal for processes that reach each other's local sockets.
Token thisMachine();

/// A name that no other job has.
std::string uniqueJobName();

mc2_job_id createJobId(const Settings &settings);
Job jobFromId(const mc2_job_id &id, int rank, int size);

} // namespace mc2::runtime

#endif // MC2_RUNTIME_COMM_STARTUP_JOB_H
