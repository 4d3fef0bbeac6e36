#include "runtime/comm/collectives/Reduction.h"

#include "abi/ElementTypes.h"
#include "runtime/support/Error.h"
#include "runtime/threads/Cpu.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

// Sanitizers, for one, keep the loops below from being vectorised.
#pragma clang diagnostic ignored "-Wpass-failed"

namespace mc2::runtime {

namespace {

template <typename T>
T withPlainNaN(T value) {
  if constexpr (std::is_floating_point_v<T>)
    return std::isnan(value) ? std::numeric_limits<T>::quiet_NaN() : value;
  return value;
}

/// A format says how elements are stored, and in which type they are combined.
template <typename T>
struct Native {
  using Stored = T;
  using Wide = T;
  static Wide widen(Stored value) { return value; }
  static Stored round(Wide value) { return withPlainNaN(value); }
};

struct BFloat16 {
  using Stored = uint16_t;
  using Wide = float;
  static Wide widen(Stored value) {
    return std::bit_cast<float>(uint32_t{value} << 16);
  }
  static Stored round(Wide value) {
    auto bits = std::bit_cast<uint32_t>(withPlainNaN(value));
    return (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
  }
};

struct Float16 {
  using Stored = uint16_t;
  using Wide = float;
  static Wide widen(Stored value) { return std::bit_cast<_Float16>(value); }
  static Stored round(Wide value) {
    return std::bit_cast<Stored>(static_cast<_Float16>(withPlainNaN(value)));
  }
};

template <mc2_reduction Reduction, typename T>
T combine(T left, T right) {
  constexpr bool isMax = Reduction == MC2_MAX;
  if constexpr (std::is_integral_v<T> && Reduction <= MC2_PRODUCT) {
    // Unsigned, so that it wraps.
    using Unsigned = std::make_unsigned_t<T>;
    std::common_type_t<Unsigned, unsigned> a = static_cast<Unsigned>(left),
                                           b = static_cast<Unsigned>(right);
    return static_cast<T>(Reduction == MC2_SUM ? a + b : a * b);
  } else if constexpr (Reduction <= MC2_PRODUCT) {
    return Reduction == MC2_SUM ? left + right : left * right;
  } else if constexpr (std::is_integral_v<T>) {
    return isMax ? std::max(left, right) : std::min(left, right);
  } else {
    // NaN wins, and -0 is below +0.
    bool isLess = left < right || (left == right && std::signbit(left));
    return std::isunordered(left, right) ? left + right
           : isLess == isMax             ? right
                                         : left;
  }
}

using Inputs = std::span<const std::byte *const>;

/// Users' buffers need not be aligned.
template <typename Format>
auto load(const std::byte *data, int64_t index) {
  typename Format::Stored value;
  std::memcpy(&value, data + index * sizeof value, sizeof value);
  return Format::widen(value);
}

/// Elements that are combined at a time.
constexpr int64_t blockLength = 256;

/// Gives `take` each element's result over `inputs`; `recurse` computes those
/// of a half into an array.
template <typename Format, mc2_reduction Reduction, typename Recurse,
          typename Take>
[[gnu::always_inline]] inline void reduceTree(Inputs inputs, int64_t first,
                                              int64_t count, Recurse recurse,
                                              Take take) {
  const std::byte *front = inputs.front(), *back = inputs.back();
  if (inputs.size() == 1) {
#pragma clang loop vectorize(assume_safety)
    for (int64_t index = 0; index < count; ++index)
      take(index, load<Format>(front, first + index));
  } else if (inputs.size() == 2) {
    // An output that is also an input is so element by element.
#pragma clang loop vectorize(assume_safety)
    for (int64_t index = 0; index < count; ++index)
      take(index, combine<Reduction>(load<Format>(front, first + index),
                                     load<Format>(back, first + index)));
  } else {
    std::array<typename Format::Wide, blockLength> left, right;
    size_t middle = (inputs.size() + 1) / 2;
    recurse(inputs.first(middle), first, count, left.data());
    recurse(inputs.subspan(middle), first, count, right.data());
    for (int64_t index = 0; index < count; ++index)
      take(index, combine<Reduction>(left[index], right[index]));
  }
}

/// The same code for each instruction set.
#define MC2_DEFINE_REDUCER(Name, features)                                     \
  template <typename Format, mc2_reduction Reduction>                          \
  struct Name {                                                                \
    using Wide = typename Format::Wide;                                        \
    [[gnu::target(features)]] static void half(Inputs inputs, int64_t first,   \
                                               int64_t count, Wide *results) { \
      reduceTree<Format, Reduction>(                                           \
          inputs, first, count, half,                                          \
          [=](int64_t index, Wide value) { results[index] = value; });         \
    }                                                                          \
    [[gnu::target(features)]] static void                                      \
    run(Inputs inputs, std::byte *output, int64_t count) {                     \
      reduceAll<Format, Reduction>(inputs, output, count, half);               \
    }                                                                          \
  }

template <typename Format, mc2_reduction Reduction, typename Recurse>
[[gnu::always_inline]] inline void reduceAll(Inputs inputs, std::byte *output,
                                             int64_t count, Recurse recurse) {
  int64_t step = inputs.size() <= 2 ? count : blockLength;
  for (int64_t first = 0; first < count; first += step)
    reduceTree<Format, Reduction>(
        inputs, first, std::min(step, count - first), recurse,
        [=](int64_t index, typename Format::Wide value) {
          typename Format::Stored rounded = Format::round(value);
          std::memcpy(output + (first + index) * sizeof rounded, &rounded,
                      sizeof rounded);
        });
}

#ifdef __x86_64__
MC2_DEFINE_REDUCER(PortableReducer, "sse2");
MC2_DEFINE_REDUCER(WideReducer, "avx2,f16c");
#else
MC2_DEFINE_REDUCER(PortableReducer, "+simd");
template <typename Format, mc2_reduction Reduction>
using WideReducer = PortableReducer<Format, Reduction>;
#endif

template <typename Format, mc2_reduction Reduction>
Reducer choose(bool portable) {
  static const bool hasAvx2 =
      std::ranges::count(supportedTargets(), "avx2") != 0;
  return hasAvx2 && !portable ? WideReducer<Format, Reduction>::run
                              : PortableReducer<Format, Reduction>::run;
}

template <typename Format>
Reducer choose(mc2_reduction reduction, bool portable) {
  switch (reduction) {
  case MC2_SUM:
    return choose<Format, MC2_SUM>(portable);
  case MC2_PRODUCT:
    return choose<Format, MC2_PRODUCT>(portable);
  case MC2_MAX:
    return choose<Format, MC2_MAX>(portable);
  case MC2_MIN:
    return choose<Format, MC2_MIN>(portable);
  }
  reject("there is no reduction {}", static_cast<int>(reduction));
}

} // namespace

Reducer findReducer(mc2_dtype type, mc2_reduction reduction, bool portable) {
  using Chooser = Reducer (*)(mc2_reduction, bool);
  // In the order of mc2_dtype.
  constexpr std::array<Chooser, MC2_U64 + 1> choosers{
      choose<Native<float>>,    choose<BFloat16>,
      choose<Float16>,          choose<Native<double>>,
      choose<Native<int8_t>>,   choose<Native<int16_t>>,
      choose<Native<int32_t>>,  choose<Native<int64_t>>,
      choose<Native<uint8_t>>,  choose<Native<uint16_t>>,
      choose<Native<uint32_t>>, choose<Native<uint64_t>>};
  if (!isKnown(type))
    reject("there is no element type {}", static_cast<int>(type));
  if (isFp8(type))
    reject("{} can be moved, but not reduced", nameOf(type));
  return choosers[type](reduction, portable);
}

} // namespace mc2::runtime
