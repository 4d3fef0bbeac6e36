// A check of the bits that a card gives, and the lists of all checks.
#ifndef MC2_TOOLS_MC2_GPU_CHECK_CHECK_H
#define MC2_TOOLS_MC2_GPU_CHECK_CHECK_H

#include "runtime/comm/Communicator.h"
#include "runtime/kernel/Library.h"

#include <array>
#include <functional>

namespace mc2::checks {

/// A letter for each rank: G if it runs on the card, and C if on the CPU.
using Team = std::string_view;
/// The teams that run each op that communicates.
inline constexpr std::array<Team, 4> allTeams{"G", "GG", "CG", "GGG"};

struct Rank {
  runtime::Communicator &comm;
  /// This rank's own, and the best that the CPU runs.
  std::string_view target, cpuTarget;
};

/// Unlike other failures, it leaves the ranks fit for the next check.
struct WrongBits : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// The card cannot run the check, which is no failure. All ranks throw it.
struct Skipped : std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct Check {
  /// The line of the summary that counts it.
  std::string section;
  std::string name;
  std::string team;
  /// Checks with the same section, team and type share their processes.
  mc2_dtype type;
  /// Each rank calls it. It fails by throwing.
  std::function<void(const Rank &)> run;
};

/// The sizes of a matmul, which other ops take as far as they can.
struct Sizes {
  std::string describe() const {
    return fmt::format("{}x{}x{}", rows, depth, columns);
  }

  int64_t rows, depth, columns;
};

/// Each digest on the page of the numerics contract. With `isTiny`, those that
/// would take an interpreter long are left out.
std::vector<Check> listDigestChecks(const runtime::Library &library,
                                    const std::string &page, bool isTiny);

/// `kernel` against the CPU, on whole tensors that are sharded as by mc2-run.
std::vector<Check> listShardedChecks(const runtime::Library &library,
                                     const runtime::Kernel &kernel,
                                     std::span<const Sizes> sizes);

/// The same for a kernel whose ranks have operands that fit each other's, as in
/// a mixture of experts. It is empty for other kernels.
std::vector<Check> listExpertChecks(const runtime::Library &library,
                                    const runtime::Kernel &kernel,
                                    std::span<const Sizes> sizes);

/// Matmuls on weights that are not packed, in both layouts.
std::vector<Check> listLayoutChecks(const runtime::Library &library,
                                    std::span<const Sizes> sizes);

} // namespace mc2::checks

#endif // MC2_TOOLS_MC2_GPU_CHECK_CHECK_H
