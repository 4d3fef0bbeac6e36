// Start-up: ranks meet at rank 0, which hands out the shared memory.
#ifndef MC2_RUNTIME_COMM_RENDEZVOUS_H
#define MC2_RUNTIME_COMM_RENDEZVOUS_H

#include "runtime/comm/Job.h"
#include "runtime/support/Handles.h"
#include "runtime/support/Settings.h"

#include <vector>

namespace mc2::runtime {

struct Meeting {
  /// Zeroed memory with no name, which goes when its last user does.
  FileDescriptor memory;
  /// A pidfd for each rank. A socket would not do to see a rank die: a child
  /// that it forked keeps the socket open.
  std::vector<FileDescriptor> processes;
};

/// Returns when all ranks of `job` have called it, with the same buffer size.
Meeting meetRanks(const Job &job, const CommSettings &settings,
                  int64_t memoryBytes);

} // namespace mc2::runtime

#endif // MC2_RUNTIME_COMM_RENDEZVOUS_H
