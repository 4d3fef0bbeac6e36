// Groups of panels that one row of x passes together.
#ifndef MC2_COMPILER_BACKENDS_CPU_MATMUL_PANELGROUPS_H
#define MC2_COMPILER_BACKENDS_CPU_MATMUL_PANELGROUPS_H

#include "compiler/backends/cpu/CpuEmitter.h"

namespace mc2::cpu {

/// One row has too few chains in a panel to hide their latency, and memory
/// serves several streams faster than one. So each thread's share of the panels
/// is cut into runs, and a group has the next panel of each run:
///
///     panels   0 1 2 | 3 4 5 | 6 7 || 8 9 10 | 11 12 13 | 14 15
///     group    0 1 2   0 1 2   0 1    3 4 5    3  4  5    3  4
struct PanelGroups {
  PanelGroups(CpuEmitter &b, Index panels, int64_t runs)
      : panels(panels), share(ceilDiv(panels, b.threadCount())),
        spacing(ceilDiv(share, runs)), count(spacing * b.threadCount()) {}

  Index firstOf(Index group) const {
    return group / spacing * share + group % spacing;
  }
  /// It may be 0.
  Index sizeOf(Index group) const {
    Index end = min((group / spacing + 1) * share, panels);
    return ceilDiv(max(end - firstOf(group), 0), spacing);
  }

  Index panels, share;
  /// From each panel of a group to the next.
  Index spacing;
  Index count;
};

} // namespace mc2::cpu

#endif // MC2_COMPILER_BACKENDS_CPU_MATMUL_PANELGROUPS_H
