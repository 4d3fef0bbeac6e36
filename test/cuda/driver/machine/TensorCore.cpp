#include "test/cuda/driver/machine/TensorCore.h"

#include <bit>

namespace standin {
namespace {

template <typename T>
using Vector [[clang::ext_vector_type(16)]] = T;
using Ints = Vector<int32_t>;
using Floats = Vector<float>;
using Longs = Vector<int64_t>;
using Doubles = Vector<double>;

constexpr int fractionBits = 25;
/// The terms are never aligned to a smaller exponent than this.
constexpr int leastExponent = -133;

/// A value is its significand, which is below 2, times 2 to its exponent. An
/// infinity or a NaN is its own significand.
struct Parts {
  Floats significands;
  Ints exponents;
};

/// Subnormals are not normalised, and a zero's exponent is never the largest.
template <int ExponentBits, int StoredBits>
[[gnu::always_inline]] inline Parts split(const Ints &bits) {
  constexpr int top = (1 << ExponentBits) - 1, one = 1 << StoredBits;
  Ints field = bits >> StoredBits & top, fraction = bits & (one - 1);
  Ints whole = field == 0 ? fraction : fraction | one;
  Floats size = __builtin_convertvector(whole, Floats) * (1.0f / one);
  Ints sizeBits =
      field == top ? fraction | 0x7F800000 : __builtin_bit_cast(Ints, size);
  Ints sign = bits >> (ExponentBits + StoredBits) << 31;
  Ints exponents = (field == 0 ? Ints(1) : field) - top / 2;
  return {__builtin_bit_cast(Floats, sizeBits | sign),
          whole == 0 ? Ints(-1000) : exponents};
}

[[gnu::always_inline]] inline Parts split(Format format,
                                          const Factors &factors) {
  Ints bits = __builtin_convertvector(
      __builtin_bit_cast(Vector<uint16_t>, factors), Ints);
  return format == Format::Half ? split<5, 10>(bits) : split<8, 7>(bits);
}

/// Adds a term to `sum`, which counts units of the last bit that is kept.
[[gnu::always_inline]] inline void addAligned(Ints &sum, const Parts &term,
                                              const Ints &largest) {
  Ints shift = __builtin_elementwise_max(term.exponents - largest, Ints(-64));
  Floats scale = __builtin_bit_cast(Floats, (shift + fractionBits + 127) << 23);
  Floats finite = __builtin_elementwise_abs(term.significands) < 4
                      ? term.significands
                      : Floats(0);
  sum += __builtin_convertvector(finite * scale, Ints);
}

/// Rounds toward zero, but 2^128 and more become infinite, and no zero has a
/// sign.
[[gnu::always_inline]] inline void round(Floats &result, const Doubles &exact) {
  Floats nearest = __builtin_convertvector(exact, Floats);
  Doubles size = __builtin_elementwise_abs(exact);
  Longs isTooFar = (__builtin_elementwise_abs(
                        __builtin_convertvector(nearest, Doubles)) > size) &
                   (size < 0x1p128);
  // A comparison that holds gives -1, which is one step toward zero.
  Ints bits = __builtin_bit_cast(Ints, nearest) +
              __builtin_convertvector(isTooFar, Ints);
  result = __builtin_bit_cast(Floats, bits) + 0.0f;
}

/// A vector has a value for each row, and `a` has one for each product.
void step(const std::array<Parts, 16> &a, const Parts &b, Sums &sums) {
  Parts c = split<8, 23>(__builtin_bit_cast(Ints, sums));
  Ints largest = __builtin_elementwise_max(c.exponents, Ints(leastExponent));
#pragma clang loop unroll(full)
  for (unsigned k = 0; k < 16; ++k)
    largest =
        __builtin_elementwise_max(largest, a[k].exponents + b.exponents[k]);

  // All 17 terms could overflow 32 bits, but half of them cannot.
  std::array<Ints, 2> halves = {};
  addAligned(halves[0], c, largest);
  // This is finite unless a term is not, and is then the result.
  Floats special = c.significands;
#pragma clang loop unroll(full)
  for (unsigned k = 0; k < 16; ++k) {
    Parts product = {a[k].significands * b.significands[k],
                     a[k].exponents + b.exponents[k]};
    addAligned(halves[k % 2], product, largest);
    special += product.significands;
  }

  Longs unit = __builtin_convertvector(largest - fractionBits + 1023, Longs)
               << 52;
  Floats result;
  round(result, (__builtin_convertvector(halves[0], Doubles) +
                 __builtin_convertvector(halves[1], Doubles)) *
                    __builtin_bit_cast(Doubles, unit));
  Floats size = __builtin_elementwise_abs(special);
  result = size < 128    ? result
           : size >= 128 ? special
                         : Floats(std::bit_cast<float>(0x7FFFFFFF));
  sums = __builtin_bit_cast(Sums, result);
}

} // namespace

void multiplyAdd(Format format, const Rows &a, std::span<const Factors> b,
                 std::span<Sums> sums) {
  std::array<Parts, 16> transposed;
  for (unsigned k = 0; k < 16; ++k) {
    Factors column;
    for (unsigned row = 0; row < 16; ++row)
      column[row] = a[row][k];
    transposed[k] = split(format, column);
  }
  for (size_t column = 0; column < b.size(); ++column)
    step(transposed, split(format, b[column]), sums[column]);
}

} // namespace standin
