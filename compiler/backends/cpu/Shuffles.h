// Moves lanes between vectors.
#ifndef MC2_COMPILER_BACKENDS_CPU_SHUFFLES_H
#define MC2_COMPILER_BACKENDS_CPU_SHUFFLES_H

#include "compiler/backends/cpu/CpuEmitter.h"

namespace mc2::cpu {

/// Lanes `from`, `from + 1`, ... of `first`, each followed by that of `second`.
mlir::Value interleave(CpuEmitter &b, mlir::Value first, mlir::Value second,
                       int64_t from, int64_t count);

/// Transposes a square of vectors.
Values transpose(CpuEmitter &b, Values square);

} // namespace mc2::cpu

#endif // MC2_COMPILER_BACKENDS_CPU_SHUFFLES_H
