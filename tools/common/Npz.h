// NumPy's .npz format: a zip archive of .npy files, stored or compressed.
#ifndef MC2_TOOLS_COMMON_NPZ_H
#define MC2_TOOLS_COMMON_NPZ_H

#include "tools/common/StoredTensor.h"

namespace mc2::harness {

/// Unpacks the array `name`, into memory that the result owns. `path` is for
/// messages.
StoredTensor parseNpz(const std::string &path, std::span<const std::byte> file,
                      const std::string &name);

} // namespace mc2::harness

#endif // MC2_TOOLS_COMMON_NPZ_H
