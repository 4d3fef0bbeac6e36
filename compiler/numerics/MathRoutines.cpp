#include "compiler/numerics/MathRoutines.h"

#include <array>
#include <numbers>

using namespace mlir;

namespace mc2 {

// The polynomials in f32 are minimax fits of the error in the final result,
// with one coefficient after the other rounded and the rest fitted again.
// mc2-accuracy measures what comes of them.

static constexpr double infinity = std::numeric_limits<double>::infinity(),
                        notANumber = std::numeric_limits<double>::quiet_NaN();
/// ln 2 in two parts.
static constexpr float ln2High = 0x1.62e43p-1F, ln2Low = -0x1.05c61p-29F;
/// Adding it rounds to an integer, and leaves that in the low bits.
static constexpr float shifter = 0x1.8p23F;

/// The lowest coefficient comes first.
static Lanes polynomial(const Lanes &x, std::initializer_list<float> terms) {
  Lanes sum = *std::rbegin(terms);
  for (float term : llvm::drop_begin(llvm::reverse(terms)))
    sum = fma(sum, x, term);
  return sum;
}

static Lanes toF32(const Lanes &x) { return x.to(x.getEmitter().getF32Type()); }
static Lanes toF64(const Lanes &x) { return x.to(x.getEmitter().getF64Type()); }

/// Both keep a NaN.
static Lanes atMost(const Lanes &x, double limit) {
  return select(limit < x, limit, x);
}
static Lanes atLeast(const Lanes &x, double limit) {
  return select(x < limit, limit, x);
}

//===----------------------------------------------------------------------===//
// exp, log, tanh, erf
//===----------------------------------------------------------------------===//

static Lanes exp(const Lanes &given) {
  // Masked scores are common, and computing their 0 would take the slow path
  // that some CPUs have for underflow.
  Lanes vanishes = given < -104;
  Lanes x = select(vanishes, 0, atMost(given, 89));
  Lanes shifted = fma(x, std::numbers::log2e_v<float>, shifter),
        n = shifted - shifter;
  Lanes r = fma(n, -ln2Low, fma(n, -ln2High, x));
  Lanes power = polynomial(r, {1, 1, 0x1.fffffcp-2F, 0x1.555492p-3F,
                               0x1.5558aep-5F, 0x1.123984p-7F, 0x1.6a4f2p-10F});
  // 2^n may be no f32, so half of n goes straight into the exponent.
  Lanes half = shifted.bits() >> 1;
  Lanes scaled = (power.bits() + (half << 23)).asFloat();
  Lanes rest = ((shifted.bits() - half + 127) << 23).asFloat();
  return select(isNan(given), given, select(vanishes, 0, scaled * rest));
}

/// What all logarithms give for 0, infinity, and anything negative.
static Lanes withLogLimits(const Lanes &x, const Lanes &logarithm) {
  Lanes special = select(x == 0, -infinity, select(x < 0, notANumber, x));
  return select((0 < x) & (x < infinity), logarithm, special);
}

static Lanes log(const Lanes &x) {
  constexpr int64_t rootOfHalf = 0x3F3504F3;
  Lanes isSubnormal = x < 0x1p-126;
  Lanes bits = select(isSubnormal, x * 0x1p23, x).bits();
  Lanes exponent = (bits - rootOfHalf).shiftSigned(23);
  Lanes f = (bits - (exponent << 23)).asFloat() - 1;
  Lanes n = toF32(exponent) - select(isSubnormal, x.like(23), 0);
  Lanes tail =
      f * polynomial(f, {-0x1.fffff8p-2F, 0x1.55555p-2F, -0x1.000438p-2F,
                         0x1.99a428p-3F, -0x1.542402p-3F, 0x1.226b2ap-3F,
                         -0x1.0f4f0ep-3F, 0x1.087e6p-3F, -0x1.383ebcp-4F});
  return withLogLimits(x, fma(n, ln2High, fma(n, ln2Low, fma(tail, f, f))));
}

static Lanes tanh(const Lanes &x) {
  Lanes magnitude = abs(x), square = x * x;
  Lanes tail = square * polynomial(square, {-0x1.5554f6p-2F, 0x1.10fb0ap-3F,
                                            -0x1.b6c364p-5F, 0x1.4939d6p-6F,
                                            -0x1.50e31cp-8F});
  Lanes large = 1 - 2 / (exp(2 * atMost(magnitude, 10)) + 1);
  return copySign(
      select(magnitude < 0.7, fma(tail, magnitude, magnitude), large), x);
}

static Lanes erf(const Lanes &x) {
  Lanes magnitude = atMost(abs(x), 4);
  Lanes tail = polynomial(magnitude * magnitude,
                          {0x1.06eba8p-3F, -0x1.81273ep-2F, 0x1.ce2ce6p-4F,
                           -0x1.b7f71ap-6F, 0x1.53f224p-8F, -0x1.a3515ep-11F,
                           0x1.4771fcp-14F});
  // The fourth root of 1 - erf falls gently enough for a polynomial.
  Lanes root = polynomial(magnitude - 1,
                          {0x1.427126p-1F, -0x1.a97502p-2F, 0x1.1b6482p-8F,
                           0x1.a03c02p-5F, -0x1.e8b08ep-9F, -0x1.67f79p-8F,
                           0x1.5c41d4p-10F, 0x1.6bff7ep-16F, -0x1.a34952p-16F});
  Lanes square = root * root;
  return copySign(select(magnitude < 1, fma(tail, magnitude, magnitude),
                         fma(-square, square, 1)),
                  x);
}

//===----------------------------------------------------------------------===//
// sin and cos
//===----------------------------------------------------------------------===//

namespace {

/// An angle as `quarters` * pi/2 + `rest`. Only two bits of the first count.
struct Reduced {
  Lanes quarters, rest;
};

} // namespace

/// Multiplies by the 96 bits of 2/pi that reach the last two bits of the
/// integer part, and the fraction. For finite angles of 2^16 or more.
static Reduced reduceLargeAngle(const Lanes &angle) {
  constexpr std::array<uint32_t, 8> twoOverPi{
      0,          0xA2F9836E, 0x4E441529, 0xFC2757D1,
      0xF534DDC0, 0xDB629599, 0x3C439041, 0xFE5163AB};
  Lanes bits = angle.bits().toUnsigned(64);
  Lanes mantissa = (bits & 0x7FFFFF) | 0x800000, firstBit = (bits >> 23) - 120;
  auto wordAt = [&](size_t offset) {
    Lanes word = bits.like(0);
    for (size_t index = 0; index < 5; ++index)
      word = select((firstBit >> 5) == index,
                    uint64_t{twoOverPi[index + offset]} << 32 |
                        twoOverPi[index + offset + 1],
                    word);
    return word << (firstBit & 31) >> 32;
  };
  Lanes turns = (mantissa * wordAt(0) << 32) + mantissa * wordAt(1) +
                (mantissa * wordAt(2) >> 32);
  Lanes quarters = (turns + (int64_t{1} << 61)) >> 62;
  Lanes rest = toF64(turns - (quarters << 62)) * (std::numbers::pi * 0x1p-63);
  return {quarters.toUnsigned(32), toF32(rest)};
}

static Reduced reduceAngle(const Lanes &angle) {
  Emitter &b = angle.getEmitter();
  Lanes shifted = fma(angle, 2 * std::numbers::inv_pi_v<float>, shifter),
        n = shifted - shifter;
  Lanes quarters = shifted.bits(), rest = angle;
  for (float part : {0x1.921fb6p+0F, -0x1.777a5cp-25F, -0x1.ee59dap-50F})
    rest = fma(n, -part, rest);
  Lanes isLarge = (0x1p16 <= angle) & (angle < infinity);
  Values reduced = b.choose(
      isLarge.any(),
      [&] {
        Reduced large = reduceLargeAngle(angle);
        return Values{select(isLarge, large.quarters, quarters).get(),
                      select(isLarge, large.rest, rest).get()};
      },
      [&] { return Values{quarters.get(), rest.get()}; });
  return {{b, reduced[0]}, {b, reduced[1]}};
}

/// The sine of `|x|` and so many further quarter turns.
static Lanes sineOfMagnitude(const Lanes &x, int turn) {
  auto [quarters, r] = reduceAngle(abs(x));
  quarters = quarters + turn;
  Lanes square = r * r;
  Lanes sine = fma(
      r * square,
      polynomial(square, {-0x1.555544p-3F, 0x1.1106aep-7F, -0x1.990f92p-13F}),
      r);
  Lanes cosine = polynomial(
      square, {1, -0.5F, 0x1.555548p-5F, -0x1.6c0af4p-10F, 0x1.999116p-16F});
  return (select((quarters & 1) == 0, sine, cosine).bits() ^ (quarters & 2)
                                                                 << 30)
      .asFloat();
}

static Lanes signBit(const Lanes &x) { return x.bits() & 0x80000000; }

static Lanes sin(const Lanes &x) {
  return (sineOfMagnitude(x, 0).bits() ^ signBit(x)).asFloat();
}

//===----------------------------------------------------------------------===//
// Rounding to integers, for which baseline x86-64 would call libm
//===----------------------------------------------------------------------===//

static Lanes roundEven(const Lanes &x) {
  Lanes magnitude = abs(x);
  return copySign(
      select(magnitude < 0x1p23, magnitude + 0x1p23 - 0x1p23, magnitude), x);
}

static Lanes floor(const Lanes &x) {
  Lanes nearest = roundEven(x);
  return select(x < nearest, nearest - 1, nearest);
}

static Lanes roundAway(const Lanes &x) {
  Lanes below = floor(abs(x));
  return copySign(select(0.5 <= abs(x) - below, below + 1, below), x);
}

//===----------------------------------------------------------------------===//
// Routines that need more than f32 on the way: Taylor series in f64
//===----------------------------------------------------------------------===//

/// log((1 + s) / (1 - s)), for |s| up to 0.18.
static Lanes logOfRatio(const Lanes &s) {
  Lanes square = s * s, sum = 2.0 / 15;
  for (int power = 13; power > 0; power -= 2)
    sum = sum * square + 2.0 / power;
  return sum * s;
}

/// For an f64 that is positive and normal.
static Lanes wideLog2(const Lanes &x) {
  constexpr int64_t rootOfHalf = 0x3FE6A09E667F3BCD;
  Lanes exponent = (x.bits() - rootOfHalf).shiftSigned(52);
  Lanes m = (x.bits() - (exponent << 52)).asFloat();
  return toF64(exponent.toUnsigned(32)) +
         logOfRatio((m - 1) / (m + 1)) * std::numbers::log2e;
}

/// 2^x - `less`, for an f64 and `less` of 0 or 1.
static Lanes wideExp2(const Lanes &given, int less) {
  Lanes x = atLeast(atMost(given, 200), -200);
  Lanes shifted = x + 0x1.8p52;
  Lanes r = (x - (shifted - 0x1.8p52)) * std::numbers::ln2, sum = 1;
  for (int power = 10; power > 1; --power)
    sum = sum * (r * (1.0 / power)) + 1;
  Lanes scale = ((shifted.bits() + 1023) << 52).asFloat();
  return scale * (sum * r) + (scale - less);
}

static Lanes pow(const Lanes &x, const Lanes &y) {
  Lanes magnitude = abs(x);
  Lanes logarithm = withLogLimits(toF64(magnitude), wideLog2(toF64(magnitude)));
  Lanes power = toF32(wideExp2(logarithm * toF64(y), 0));
  power =
      select((y == 0) | ((magnitude == 1) & !isNan(y)) | (x == 1), 1, power);
  Lanes isInteger = roundEven(y) == y;
  Lanes isOdd = isInteger & !(roundEven(y * 0.5) == y * 0.5);
  Lanes hasNoRoot = (x < 0) & (-infinity < x) & !isInteger;
  return select(hasNoRoot, notANumber,
                select(isOdd, copySign(power, x), power));
}

static Lanes log1p(const Lanes &x) {
  Lanes wide = toF64(x);
  Lanes logarithm = select(abs(wide) < 0.25, logOfRatio(wide / (wide + 2)),
                           wideLog2(wide + 1) * std::numbers::ln2);
  return withLogLimits(x + 1, toF32(logarithm));
}

//===----------------------------------------------------------------------===//
// Activations
//===----------------------------------------------------------------------===//

/// `factor * sigmoid(x)`. The power never overflows.
static Lanes timesSigmoid(const Lanes &factor, const Lanes &x) {
  Lanes power = exp(-abs(x));
  return select(x < 0, factor * power, factor) / (power + 1);
}

/// The limit at -inf is -0, which -inf * 0 is not.
static Lanes finite(const Lanes &x) {
  return atLeast(x, std::numeric_limits<float>::lowest());
}

static Lanes gelu(const Lanes &x) {
  return finite(x) * fma(erf(x * (std::numbers::sqrt2_v<float> / 2)), 0.5, 0.5);
}

/// (1 + tanh(u)) / 2 is sigmoid(2u), with u = sqrt(2/pi) * (x + 0.044715 x^3).
static Lanes geluTanh(const Lanes &x) {
  constexpr double slope = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  return timesSigmoid(finite(x), x * fma(x * x, slope * 0.044715, slope));
}

Lanes expandRoutine(Routine routine, ArrayRef<Lanes> operands) {
  const Lanes &x = operands.front();
  switch (routine) {
  case Routine::Exp:
    return exp(x);
  case Routine::Log:
    return log(x);
  case Routine::Tanh:
    return tanh(x);
  case Routine::Erf:
    return erf(x);
  case Routine::Sin:
    return sin(x);
  case Routine::Cos:
    return sineOfMagnitude(x, 1);
  case Routine::Pow:
    return pow(x, operands[1]);
  case Routine::Log2:
    return withLogLimits(x, toF32(wideLog2(toF64(x))));
  case Routine::Log1p:
    return log1p(x);
  case Routine::Expm1:
    return copySign(toF32(wideExp2(toF64(x) * std::numbers::log2e, 1)), x);
  case Routine::Sigmoid:
    return timesSigmoid(x.like(1), x);
  case Routine::Silu:
    return timesSigmoid(finite(x), x);
  case Routine::Gelu:
    return gelu(x);
  case Routine::GeluTanh:
    return geluTanh(x);
  case Routine::Softplus:
    return atLeast(x, 0) + log1p(exp(-abs(x)));
  case Routine::Floor:
    return floor(x);
  case Routine::Ceil:
    return -floor(-x);
  case Routine::Trunc:
    return copySign(floor(abs(x)), x);
  case Routine::Round:
    return roundAway(x);
  case Routine::RoundEven:
    return roundEven(x);
  }
  llvm_unreachable("every routine has a case");
}

} // namespace mc2
