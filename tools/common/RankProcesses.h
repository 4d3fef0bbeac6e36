// Starts the ranks of a job as child processes.
#ifndef MC2_TOOLS_COMMON_RANKPROCESSES_H
#define MC2_TOOLS_COMMON_RANKPROCESSES_H

#include "runtime/comm/Communicator.h"

#include <functional>

namespace mc2::harness {

/// Runs `body` on each rank, and returns when all have ended. If any fails,
/// this throws the error that began it. No rank outlives the call, or the
/// caller.
void runInProcesses(int ranks,
                    const std::function<void(runtime::Communicator &)> &body);

} // namespace mc2::harness

#endif // MC2_TOOLS_COMMON_RANKPROCESSES_H
