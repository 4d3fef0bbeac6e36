// The tuned back end for CPUs with vector units. Lanes run across the columns
// of a result, so each element keeps its scalar order.
#ifndef MC2_COMPILER_BACKENDS_CPU_CPUBACKEND_H
#define MC2_COMPILER_BACKENDS_CPU_CPUBACKEND_H

#include "compiler/backends/TargetBackend.h"

namespace mc2::cpu {

const TargetBackend &getBackend();

} // namespace mc2::cpu

#endif // MC2_COMPILER_BACKENDS_CPU_CPUBACKEND_H
