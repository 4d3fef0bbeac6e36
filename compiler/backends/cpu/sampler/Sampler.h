// The code of `mc2k.sample`.
#ifndef MC2_COMPILER_BACKENDS_CPU_SAMPLER_SAMPLER_H
#define MC2_COMPILER_BACKENDS_CPU_SAMPLER_SAMPLER_H

#include "compiler/backends/cpu/CpuEmitter.h"

namespace mc2::cpu {

/// Probabilities become integer weights, whose sums have no order to fix. Top-k
/// and top-p find their last token by its digits, without sorting.
void emitSampler(CpuEmitter &b, kernel::SampleOp op);

} // namespace mc2::cpu

#endif // MC2_COMPILER_BACKENDS_CPU_SAMPLER_SAMPLER_H
