// The table of element types, with their names and sizes.
#ifndef MC2_ABI_ELEMENTTYPES_H
#define MC2_ABI_ELEMENTTYPES_H

#include "mc2/types.h"

#include <algorithm>
#include <array>
#include <optional>
#include <string_view>

namespace mc2 {

struct DTypeTraits {
  std::string_view name;
  int64_t bytes;
};

/// In the order of mc2_dtype.
inline constexpr std::array<DTypeTraits, 14> dtypeTraits{{{"f32", 4},
                                                          {"bf16", 2},
                                                          {"f16", 2},
                                                          {"f64", 8},
                                                          {"i8", 1},
                                                          {"i16", 2},
                                                          {"i32", 4},
                                                          {"i64", 8},
                                                          {"u8", 1},
                                                          {"u16", 2},
                                                          {"u32", 4},
                                                          {"u64", 8},
                                                          {"f8E4M3FN", 1},
                                                          {"f8E5M2", 1}}};

constexpr bool isKnown(mc2_dtype type) {
  return static_cast<size_t>(type) < dtypeTraits.size();
}

constexpr std::string_view nameOf(mc2_dtype type) {
  return isKnown(type) ? dtypeTraits[type].name : "an unknown type";
}

constexpr int64_t bytesOf(mc2_dtype type) { return dtypeTraits.at(type).bytes; }

constexpr std::optional<mc2_dtype> parseDType(std::string_view name) {
  for (size_t type = 0; type < dtypeTraits.size(); ++type)
    if (dtypeTraits[type].name == name)
      return static_cast<mc2_dtype>(type);
  return std::nullopt;
}

constexpr bool isFp8(mc2_dtype type) {
  return type == MC2_F8E4M3FN || type == MC2_F8E5M2;
}

constexpr bool isFloat(mc2_dtype type) {
  return type <= MC2_F64 || isFp8(type);
}

/// The values of DTYPE, for which a source is compiled.
inline constexpr std::array kernelFloats{MC2_F32, MC2_BF16, MC2_F16};

/// Takes only the names of `kernelFloats`.
constexpr std::optional<mc2_dtype> parseKernelDType(std::string_view name) {
  std::optional<mc2_dtype> type = parseDType(name);
  return std::ranges::count(kernelFloats, type) != 0 ? type : std::nullopt;
}

} // namespace mc2

#endif // MC2_ABI_ELEMENTTYPES_H
