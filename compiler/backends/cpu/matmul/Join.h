// Code for `mc2k.join`.
#ifndef MC2_COMPILER_BACKENDS_CPU_MATMUL_JOIN_H
#define MC2_COMPILER_BACKENDS_CPU_MATMUL_JOIN_H

#include "compiler/backends/cpu/CpuEmitter.h"

namespace mc2::cpu {

void emitJoin(CpuEmitter &b, kernel::JoinOp op);

} // namespace mc2::cpu

#endif // MC2_COMPILER_BACKENDS_CPU_MATMUL_JOIN_H
