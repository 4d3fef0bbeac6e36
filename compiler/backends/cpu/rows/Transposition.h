// Maps that transpose, for which going row by row would gather each element.
#ifndef MC2_COMPILER_BACKENDS_CPU_ROWS_TRANSPOSITION_H
#define MC2_COMPILER_BACKENDS_CPU_ROWS_TRANSPOSITION_H

#include "compiler/backends/cpu/CpuEmitter.h"
#include "dialects/mc2k/Ops.h"

namespace mc2::cpu {

/// The only op of `rows`, if it has one input and one result, both with
/// contiguous rows, and swaps their last two dimensions. Otherwise null.
MapOp findTransposition(kernel::RowsOp rows);

/// Threads share out blocks, whose squares are transposed in registers.
void emitTransposition(CpuEmitter &b, MapOp map);

} // namespace mc2::cpu

#endif // MC2_COMPILER_BACKENDS_CPU_ROWS_TRANSPOSITION_H
