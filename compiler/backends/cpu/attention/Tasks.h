// Shares out the rows of attention. A row is a query of one head; those of a
// group are numbered by sequence, query and head. The rows of a task read the
// same keys: they are of one sequence, or of neighbours with one request.
#ifndef MC2_COMPILER_BACKENDS_CPU_ATTENTION_TASKS_H
#define MC2_COMPILER_BACKENDS_CPU_ATTENTION_TASKS_H

#include "compiler/backends/cpu/CpuEmitter.h"
#include "dialects/mc2k/Ops.h"

namespace mc2::cpu {

class AttentionTasks {
public:
  struct Task {
    Index group, firstRow, rows;
  };

  /// The op must have a row. A task gets about `blockRows` of them at most.
  AttentionTasks(CpuEmitter &b, kernel::AttentionOp op, int64_t blockRows);

  Index getMostRows() const { return mostRows; }
  Index getListBytes() const;
  /// Writes the list to `memory`, and returns the number of tasks.
  Index list(Pointer memory);
  Task get(Pointer memory, Index number) const;

private:
  /// Carries values through the runs of sequences that read the same keys.
  /// `body` takes a run's first row and its number of rows.
  Values
  foldRuns(Values initial,
           llvm::function_ref<Values(Index, Index, const Values &)> body);

  CpuEmitter &b;
  kernel::AttentionOp op;
  Index sequences, groups, sequenceRows, mostRows = 0, entries = 0;
};

} // namespace mc2::cpu

#endif // MC2_COMPILER_BACKENDS_CPU_ATTENTION_TASKS_H
