// Exact conversions between f32 and the 16-bit floats.
#ifndef MC2_COMPILER_NUMERICS_CONVERSIONS_H
#define MC2_COMPILER_NUMERICS_CONVERSIONS_H

#include "compiler/builder/Lanes.h"

namespace mc2 {

// With `convertsF16`, these use the target's own conversions of f16.

/// Widens a vector of bf16 or f16 to f32.
Lanes expandWidening(const Lanes &vector, bool convertsF16);

/// See `mc2.round`.
Lanes expandRounding(const Lanes &vector, mlir::Type type, bool convertsF16);

} // namespace mc2

#endif // MC2_COMPILER_NUMERICS_CONVERSIONS_H
