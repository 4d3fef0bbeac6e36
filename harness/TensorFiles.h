// Tensors as users name them on the command line.
#ifndef MC2_HARNESS_TENSORFILES_H
#define MC2_HARNESS_TENSORFILES_H

#include "harness/StoredTensor.h"

#include <filesystem>
#include <optional>

namespace mc2::harness {

/// Opens `a.npy` or `model.safetensors:name`; `:T` after either transposes.
StoredTensor openTensor(std::string source);

/// Nothing unless `text` is a number, `true` or `false`. `name` is for
/// messages.
std::optional<Tensor> parseScalar(std::string_view name,
                                  const std::string &text, mc2_dtype type);

struct NamedTensor {
  std::string name;
  Tensor tensor;
};

/// Writes each as `folder/NAME.npy`, and creates the folder if need be. A file
/// appears only once all are complete.
void saveTensors(const std::filesystem::path &folder,
                 std::span<const NamedTensor> tensors);

} // namespace mc2::harness

#endif // MC2_HARNESS_TENSORFILES_H
