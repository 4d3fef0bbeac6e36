// Saving results, whole or not at all.
#ifndef MC2_TOOLS_COMMON_RESULTFILES_H
#define MC2_TOOLS_COMMON_RESULTFILES_H

#include "tools/common/Tensor.h"

#include <filesystem>
#include <span>

namespace mc2::harness {

struct NamedTensor {
  std::string name;
  Tensor tensor;
};

/// Writes each as `folder/NAME.npy`, and creates the folder if need be. No file
/// is replaced until all are complete, and none that is not a .npy file.
void saveTensors(const std::filesystem::path &folder,
                 std::span<const NamedTensor> tensors);

} // namespace mc2::harness

#endif // MC2_TOOLS_COMMON_RESULTFILES_H
