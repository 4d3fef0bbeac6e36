#include "compiler/numerics/Conversions.h"

using namespace mlir;

namespace mc2 {

static constexpr int64_t f32Magnitude = 0x7FFFFFFF, f32Infinity = 0x7F800000,
                         f32QuietNan = 0x7FC00000;
/// The difference between the exponent biases of f32 and f16, in place.
static constexpr int64_t f16Rebias = int64_t{127 - 15} << 23;
/// How many more mantissa bits f32 has than f16.
static constexpr int64_t f16Shift = 13;

/// Without the CPU's conversion, LLVM would call a library that we do not link.
static Lanes widenF16Bits(const Lanes &half) {
  Lanes magnitude = half & 0x7FFF, shifted = magnitude << f16Shift;
  Lanes subnormal =
      (magnitude.to(half.getEmitter().getF32Type()) * 0x1p-24).bits();
  Lanes finite = select(magnitude < 0x0400, subnormal, shifted + f16Rebias);
  return (half & 0x8000) << 16 |
         select(magnitude < 0x7C00, finite, shifted | f32Infinity);
}

Lanes expandWidening(const Lanes &vector, bool convertsF16) {
  bool isF16 = vector.getElementType().isF16();
  if (isF16 && convertsF16)
    return vector.to(vector.getEmitter().getF32Type());
  Lanes bits = vector.bits().toUnsigned(32);
  return (isF16 ? widenF16Bits(bits) : bits << 16).asFloat();
}

/// Drops the `count` low bits of each word, rounding to nearest even.
static Lanes roundOffBits(const Lanes &bits, int64_t count) {
  Lanes isOdd = bits >> count & 1;
  return (bits + ((int64_t{1} << (count - 1)) - 1) + isOdd) >> count;
}

static Lanes narrowToF16Bits(const Lanes &bits) {
  constexpr int64_t smallestNormal = 0x38800000, firstOverflow = 0x47800000,
                    oneHalf = 0x3F000000;
  Lanes magnitude = bits & f32Magnitude;
  Lanes normal = roundOffBits(magnitude - f16Rebias, f16Shift);
  // The last place of 0.5 is that of an f16 subnormal, so the addition rounds.
  Lanes subnormal = (magnitude.asFloat() + 0.5).bits() - oneHalf;
  Lanes finite = select(magnitude < smallestNormal, subnormal, normal);
  Lanes special = select(magnitude <= f32Infinity, bits.like(0x7C00), 0x7E00);
  return (bits >> 16 & 0x8000) |
         select(magnitude < firstOverflow, finite, special);
}

// It works on integers: to LLVM one NaN is as good as another, and its
// conversion to bf16 flushes subnormals.
Lanes expandRounding(const Lanes &vector, Type type, bool convertsF16) {
  Lanes bits = vector.bits();
  bits = select((bits & f32Magnitude) <= f32Infinity, bits, f32QuietNan);
  if (type.isF32())
    return bits.asFloat();
  if (type.isF16() && convertsF16)
    return bits.asFloat().to(type);
  return (type.isF16() ? narrowToF16Bits(bits) : roundOffBits(bits, 16))
      .toUnsigned(16)
      .as(type);
}

} // namespace mc2
