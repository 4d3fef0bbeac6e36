// One step of a tensor core of NVIDIA's Hopper, for CPUs.
#ifndef MC2_COMPILER_NUMERICS_TENSORCORESTEP_H
#define MC2_COMPILER_NUMERICS_TENSORCORESTEP_H

#include "compiler/builder/Lanes.h"

namespace mc2 {

/// A step adds so many products to its accumulator.
inline constexpr int64_t tensorCoreTerms = 16;

/// Floats, taken apart for a step.
struct Factor {
  /// Takes the bits of 16-bit floats of `type`.
  static Factor of(const Lanes &bits, mlir::Type type);

  /// An i32 without bias. That of a zero is too low ever to be the largest.
  Lanes exponent;
  /// An i32 with 10 fraction bits, and no sign.
  Lanes significand;
  /// An f32 that is 1 or -1, but keeps a zero, an infinity or a NaN.
  Lanes unit;
};

/// Returns the f32 `accumulator` plus the products of the step's terms.
/// `factors` gives the two factors of a term.
Lanes applyTensorCoreStep(
    const Lanes &accumulator,
    llvm::function_ref<std::pair<Factor, Factor>(Index)> factors);

} // namespace mc2

#endif // MC2_COMPILER_NUMERICS_TENSORCORESTEP_H
