// The code of `mc2.attend`.
#ifndef MC2_COMPILER_TARGET_ATTENTION_H
#define MC2_COMPILER_TARGET_ATTENTION_H

#include "compiler/target/CpuEmitter.h"
#include "dialects/mc2/Ops.h"

namespace mc2 {

/// A task takes a block of the queries that share a group of keys. It keeps
/// their scores, so memory is linear in the length, and nothing is ever
/// rescaled. Both products are register tiles, a chunk of keys at a time.
void emitAttention(CpuEmitter &b, AttendOp op);

} // namespace mc2

#endif // MC2_COMPILER_TARGET_ATTENTION_H
