// Starts this program again, for what only takes effect at its start.
#ifndef MC2_TOOLS_MC2_BENCH_RESTART_H
#define MC2_TOOLS_MC2_BENCH_RESTART_H

#include "tools/mc2-bench/Suites.h"

#include <functional>

namespace mc2::runtime {
class Communicator;
} // namespace mc2::runtime

namespace mc2::bench {

/// The peers read their settings as they are loaded. Returns if those are
/// right.
void restartWithPeersSettings(const SuiteOptions &options);

/// Runs `body` on two ranks of MPI, each bound to a core.
void runUnderMpirun(const SuiteOptions &options,
                    const std::function<void(runtime::Communicator &)> &body);

} // namespace mc2::bench

#endif // MC2_TOOLS_MC2_BENCH_RESTART_H
