// Code for `mc2.reduce_join`.
#ifndef MC2_COMPILER_TARGET_JOIN_H
#define MC2_COMPILER_TARGET_JOIN_H

#include "compiler/target/Elementwise.h"
#include "dialects/mc2/Ops.h"

namespace mc2 {

void emitJoin(CpuEmitter &b, ReduceJoinOp op, const Finish &finish);

} // namespace mc2

#endif // MC2_COMPILER_TARGET_JOIN_H
