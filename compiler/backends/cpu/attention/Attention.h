// The code of `mc2k.attention`.
#ifndef MC2_COMPILER_BACKENDS_CPU_ATTENTION_ATTENTION_H
#define MC2_COMPILER_BACKENDS_CPU_ATTENTION_ATTENTION_H

#include "compiler/backends/cpu/CpuEmitter.h"

namespace mc2::cpu {

/// A task takes a block of the queries that share a group of keys. It keeps
/// their scores, so memory is linear in the length, and nothing is ever
/// rescaled. Both products use the micro-kernel, a chunk of keys at a time.
void emitAttention(CpuEmitter &b, kernel::AttentionOp op,
                   AttentionScheduleAttr schedule);

} // namespace mc2::cpu

#endif // MC2_COMPILER_BACKENDS_CPU_ATTENTION_ATTENTION_H
