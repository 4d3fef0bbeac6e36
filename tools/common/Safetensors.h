// Hugging Face's safetensors format.
#ifndef MC2_TOOLS_COMMON_SAFETENSORS_H
#define MC2_TOOLS_COMMON_SAFETENSORS_H

#include "tools/common/StoredTensor.h"

namespace mc2::harness {

/// Finds the tensor `name` in `file`. `path` is for messages.
StoredTensor parseSafetensors(const std::string &path,
                              std::span<const std::byte> file,
                              const std::string &name);

struct IndexEntry {
  std::string name;
  /// Relative to the folder of the index.
  std::string file;
};

/// Finds the tensor `name` in the text of a model.safetensors.index.json.
IndexEntry parseSafetensorsIndex(const std::string &path, std::string_view text,
                                 const std::string &name);

} // namespace mc2::harness

#endif // MC2_TOOLS_COMMON_SAFETENSORS_H
