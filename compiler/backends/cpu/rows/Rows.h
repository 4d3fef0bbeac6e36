// The code of `mc2k.rows`.
#ifndef MC2_COMPILER_BACKENDS_CPU_ROWS_ROWS_H
#define MC2_COMPILER_BACKENDS_CPU_ROWS_ROWS_H

#include "compiler/backends/cpu/CpuEmitter.h"

namespace mc2::cpu {

/// A task takes a few rows, and each of them through all the ops.
void emitRows(CpuEmitter &b, kernel::RowsOp op, RowsScheduleAttr schedule);

} // namespace mc2::cpu

#endif // MC2_COMPILER_BACKENDS_CPU_ROWS_ROWS_H
