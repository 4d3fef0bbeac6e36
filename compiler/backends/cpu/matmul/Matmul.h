// The code of `mc2k.matmul`, and the packer of its weights.
#ifndef MC2_COMPILER_BACKENDS_CPU_MATMUL_MATMUL_H
#define MC2_COMPILER_BACKENDS_CPU_MATMUL_MATMUL_H

#include "compiler/backends/cpu/CpuEmitter.h"

namespace mc2::cpu {

void emitMatmul(CpuEmitter &b, kernel::MatmulOp op,
                MatmulScheduleAttr schedule);

} // namespace mc2::cpu

#endif // MC2_COMPILER_BACKENDS_CPU_MATMUL_MATMUL_H
