// The code of `mc2.draw`.
#ifndef MC2_COMPILER_TARGET_SAMPLER_H
#define MC2_COMPILER_TARGET_SAMPLER_H

#include "compiler/target/CpuEmitter.h"
#include "dialects/mc2/Ops.h"

namespace mc2 {

/// Probabilities become integer weights, whose sums have no order to fix. Top-k
/// and top-p find their last token by its digits, without sorting.
void emitSampler(CpuEmitter &b, DrawOp op);

} // namespace mc2

#endif // MC2_COMPILER_TARGET_SAMPLER_H
