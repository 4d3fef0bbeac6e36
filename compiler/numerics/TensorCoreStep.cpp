#include "compiler/numerics/TensorCoreStep.h"

using namespace mlir;

namespace mc2 {

/// The fraction bits of a factor, and those that a term keeps once aligned.
static constexpr int64_t factorBits = 10, alignedBits = 25;
/// Terms are aligned to no lower exponent than this.
static constexpr int64_t leastExponent = -133;
static constexpr int64_t exponentOfZero = -1024;

static constexpr int64_t f32Infinity = 0x7F800000, f32One = 0x3F800000,
                         f32FractionBits = 23;

static Lanes larger(const Lanes &left, const Lanes &right) {
  return select(left < right, right, left);
}

/// Takes floats as i32 in which their bits are the lowest. Their significands
/// get `wantedBits` fraction bits.
static Factor decode(const Lanes &bits, FloatType type, int64_t wantedBits) {
  int64_t signBit = type.getWidth() - 1;
  int64_t fractionBits = type.getFPMantissaWidth() - 1;
  int64_t topField = (int64_t{1} << (signBit - fractionBits)) - 1;
  int64_t hiddenBit = int64_t{1} << fractionBits;
  Lanes field = bits >> fractionBits & topField;
  Lanes fraction = bits & (hiddenBit - 1);
  // A subnormal is not normalised: it has the exponent of the least normal.
  Lanes significand = select(field == 0, fraction, fraction | hiddenBit);
  Lanes isZero = significand == 0;
  Lanes unit = select(field == topField, fraction | f32Infinity,
                      select(isZero, significand, f32One));
  return {select(isZero, exponentOfZero, larger(field, 1) - topField / 2),
          significand << (wantedBits - fractionBits),
          (unit | bits >> signBit << 31).asFloat()};
}

Factor Factor::of(const Lanes &bits, Type type) {
  return decode(bits.toUnsigned(32), cast<FloatType>(type), factorBits);
}

/// Drops the bits of `magnitude` that lie `distance` places too low.
static Lanes align(const Lanes &magnitude, const Lanes &distance) {
  return magnitude >> select(distance < 31, distance, 31);
}

/// Returns `sum`, an i64 in units of 2^`exponent`, cut toward zero to f32.
static Lanes truncateToF32(const Lanes &sum, const Lanes &exponent) {
  constexpr int64_t f64FractionBits = 52, f64Bias = 1023;
  Emitter &b = sum.getEmitter();
  // An f64 holds the sum exactly, and normalises it for us.
  Lanes scale = (exponent + f64Bias).toUnsigned(64) << f64FractionBits;
  Lanes magnitude = abs(sum.to(b.getF64Type())) * scale.asFloat();
  Lanes isSubnormal = magnitude < 0x1p-126;
  Lanes subnormal =
      (select(isSubnormal, magnitude, 0.0) * 0x1p149).to(b.getI32Type());
  Lanes normal = ((magnitude.bits() >> (f64FractionBits - f32FractionBits)) -
                  ((f64Bias - 127) << f32FractionBits))
                     .toUnsigned(32);
  Lanes bits = select(isSubnormal, subnormal,
                      select(magnitude < 0x1p128, normal, f32Infinity));
  // A result of zero is +0, even if a negative sum was cut to it.
  return select((sum < 0) & (0 < bits), bits | int64_t{1} << 31, bits)
      .asFloat();
}

Lanes applyTensorCoreStep(
    const Lanes &accumulator,
    function_ref<std::pair<Factor, Factor>(Index)> factors) {
  Emitter &b = accumulator.getEmitter();
  Factor start = decode(accumulator.bits(), b.getF32Type(), alignedBits);
  Lanes top(
      b,
      b.fold(0, tensorCoreTerms, 1, larger(start.exponent, leastExponent).get(),
             [&](Index term, const Values &earlier) {
               auto [x, w] = factors(term);
               return Values{
                   larger({b, earlier[0]}, x.exponent + w.exponent).get()};
             })[0]);

  // Each sign has its own sum, since 17 terms need all bits of an i32. The sum
  // of the units is finite unless the result is an infinity or a NaN.
  auto add = [&](const Values &sums, const Lanes &magnitude,
                 const Lanes &exponent, const Lanes &unit) {
    Lanes term = align(magnitude, top - exponent), isNegative = unit < 0.0;
    Lanes positive(b, sums[0]), negative(b, sums[1]);
    return Values{select(isNegative, positive, positive + term).get(),
                  select(isNegative, negative + term, negative).get(),
                  (Lanes(b, sums[2]) + unit).get()};
  };
  Value zero = top.like(0).get();
  Values sums = add({zero, zero, accumulator.like(0.0).get()},
                    start.significand, start.exponent, start.unit);
  sums = b.fold(0, tensorCoreTerms, 1, sums,
                [&](Index term, const Values &earlier) {
                  auto [x, w] = factors(term);
                  return add(earlier,
                             x.significand * w.significand
                                 << (alignedBits - 2 * factorBits),
                             x.exponent + w.exponent, x.unit * w.unit);
                });

  Lanes sum =
      Lanes(b, sums[0]).toUnsigned(64) - Lanes(b, sums[1]).toUnsigned(64);
  Lanes units(b, sums[2]);
  return select(abs(units) <= tensorCoreTerms + 1.0,
                truncateToF32(sum, top - alignedBits), units);
}

} // namespace mc2
