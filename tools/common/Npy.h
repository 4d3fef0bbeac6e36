// NumPy's .npy format, versions 1 to 3.
#ifndef MC2_TOOLS_COMMON_NPY_H
#define MC2_TOOLS_COMMON_NPY_H

#include "tools/common/StoredTensor.h"

#include <iosfwd>

namespace mc2::harness {

inline constexpr std::string_view npyMagic = "\x93NUMPY";

/// `file` starts with the magic. `path` is for messages.
StoredTensor parseNpy(const std::string &path, std::span<const std::byte> file);

/// NumPy has no bf16, so that is written as f32.
void writeNpy(const Tensor &tensor, std::ostream &out);

} // namespace mc2::harness

#endif // MC2_TOOLS_COMMON_NPY_H
