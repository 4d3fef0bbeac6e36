// What programs and compiled kernels have in common. mc2/runtime.h includes it.
#ifndef MC2_TYPES_H
#define MC2_TYPES_H

#include <stdint.h>

enum {
  /// The version of the numerics contract that kernels follow.
  MC2_CONTRACT_VERSION = 1,
  MC2_MAX_DIMS = 6,
};

/// Kernels take all floats but f64, the signed integers, and u8 for truth
/// values. The runtime's own collectives take all, but only move fp8.
typedef enum mc2_dtype {
  MC2_F32 = 0,
  MC2_BF16 = 1,
  MC2_F16 = 2,
  MC2_F64 = 3,
  MC2_I8 = 4,
  MC2_I16 = 5,
  MC2_I32 = 6,
  MC2_I64 = 7,
  MC2_U8 = 8,
  MC2_U16 = 9,
  MC2_U32 = 10,
  MC2_U64 = 11,
  MC2_F8E4M3FN = 12,
  MC2_F8E5M2 = 13,
} mc2_dtype;

/// Compiled ops, from ops-compile or the JIT.
typedef struct mc2_library mc2_library;

#endif // MC2_TYPES_H
