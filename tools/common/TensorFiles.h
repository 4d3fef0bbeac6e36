// Tensors as users name them on the command line.
#ifndef MC2_TOOLS_COMMON_TENSORFILES_H
#define MC2_TOOLS_COMMON_TENSORFILES_H

#include "tools/common/StoredTensor.h"

namespace mc2::harness {

/// Opens `a.npy`, or `FILE:name` for an .npz, a safetensors file or an index of
/// those. `:T` after any of them transposes.
StoredTensor openTensor(std::string source);

} // namespace mc2::harness

#endif // MC2_TOOLS_COMMON_TENSORFILES_H
