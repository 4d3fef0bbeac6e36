// Runs checks in child processes, so that a crash or a hang costs only one.
#ifndef MC2_TOOLS_MC2_GPU_CHECK_RUNNER_H
#define MC2_TOOLS_MC2_GPU_CHECK_RUNNER_H

#include "runtime/support/Text.h"
#include "tools/mc2-gpu-check/Check.h"

namespace mc2::checks {

struct Limits {
  /// In seconds. No check begins once `all` has passed.
  int each, all;
  /// How many ranks may run at a time, unless one team has more.
  int processes;
};

struct Outcome {
  enum State { NotRun, Passed, Failed, Skipped };

  State state;
  double seconds;
  runtime::FixedText<400> message;
};

/// Gives an outcome for each check. This process must not have used CUDA, which
/// does not survive a fork.
std::vector<Outcome> runChecks(std::span<const Check> checks,
                               const Limits &limits,
                               std::string_view cpuTarget);

} // namespace mc2::checks

#endif // MC2_TOOLS_MC2_GPU_CHECK_RUNNER_H
