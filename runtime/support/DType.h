// Names and sizes of element types.
#ifndef MC2_RUNTIME_SUPPORT_DTYPE_H
#define MC2_RUNTIME_SUPPORT_DTYPE_H

#include "mc2/kernel_abi.h"

#include <array>
#include <optional>
#include <string_view>

namespace mc2::runtime {

inline constexpr std::array allDTypes{MC2_F32, MC2_BF16, MC2_F16};

constexpr std::string_view nameOf(mc2_dtype type) {
  switch (type) {
  case MC2_F32:
    return "f32";
  case MC2_BF16:
    return "bf16";
  case MC2_F16:
    return "f16";
  }
  return "an unknown type";
}

constexpr int64_t bytesOf(mc2_dtype type) { return type == MC2_F32 ? 4 : 2; }

constexpr std::optional<mc2_dtype> parseDType(std::string_view name) {
  for (mc2_dtype type : allDTypes)
    if (nameOf(type) == name)
      return type;
  return std::nullopt;
}

} // namespace mc2::runtime

#endif // MC2_RUNTIME_SUPPORT_DTYPE_H
