// Values and types as users write them on the command line.
#ifndef MC2_TOOLS_COMMON_SCALARS_H
#define MC2_TOOLS_COMMON_SCALARS_H

#include "tools/common/Tensor.h"

#include <optional>

namespace mc2::harness {

/// Whether `text` is a value, and not the name of a file. `name` is for the
/// message if it is neither.
bool isScalarValue(std::string_view name, const std::string &text,
                   mc2_dtype type);

/// Fails unless `type` holds the value, up to the rounding of a float.
Tensor parseScalar(std::string_view name, std::string_view text,
                   mc2_dtype type);

/// f32, bf16 or f16, also as safetensors, NumPy and PyTorch spell them.
std::optional<mc2_dtype> parseFloatType(std::string_view text);

} // namespace mc2::harness

#endif // MC2_TOOLS_COMMON_SCALARS_H
