// Names and sizes of element types.
#ifndef MC2_RUNTIME_SUPPORT_DTYPE_H
#define MC2_RUNTIME_SUPPORT_DTYPE_H

#include "mc2/types.h"

#include <array>
#include <optional>
#include <string_view>

namespace mc2::runtime {

struct DTypeTraits {
  std::string_view name;
  int64_t bytes;
};

/// In the order of mc2_dtype.
inline constexpr std::array<DTypeTraits, 12> dtypeTraits{{{"f32", 4},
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
                                                          {"u64", 8}}};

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

constexpr bool isFloat(mc2_dtype type) { return type <= MC2_F64; }

/// One of the floats that kernels take.
constexpr std::optional<mc2_dtype> parseKernelDType(std::string_view name) {
  std::optional<mc2_dtype> type = parseDType(name);
  return type <= MC2_F16 ? type : std::nullopt;
}

} // namespace mc2::runtime

#endif // MC2_RUNTIME_SUPPORT_DTYPE_H
