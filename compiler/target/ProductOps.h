// Reads the ops that are matrix products, or parts of one, and emits their
// loops and the packers of their weights.
#ifndef MC2_COMPILER_TARGET_PRODUCTOPS_H
#define MC2_COMPILER_TARGET_PRODUCTOPS_H

#include "compiler/target/CpuEmitter.h"
#include "dialects/mc2/Ops.h"

namespace mc2 {

void lower(CpuEmitter &b, ReduceOp op);
void lower(CpuEmitter &b, ReducePartOp op);
void lower(CpuEmitter &b, ReduceJoinOp op);

} // namespace mc2

#endif // MC2_COMPILER_TARGET_PRODUCTOPS_H
