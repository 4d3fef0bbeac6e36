// The matmul of operands that are quantised in blocks.
#ifndef MC2_COMPILER_BACKENDS_CPU_MATMUL_BLOCKMATMUL_H
#define MC2_COMPILER_BACKENDS_CPU_MATMUL_BLOCKMATMUL_H

#include "compiler/backends/cpu/CpuEmitter.h"
#include "dialects/mc2k/Ops.h"

namespace mc2::cpu {

/// Quantises all of x once. Threads then share out the panels, for a run of
/// rows at a time, and tiles of those rows pass each panel.
void emitBlockMatmul(CpuEmitter &b, kernel::BlockMatmulOp op,
                     BlockMatmulScheduleAttr schedule);

} // namespace mc2::cpu

#endif // MC2_COMPILER_BACKENDS_CPU_MATMUL_BLOCKMATMUL_H
