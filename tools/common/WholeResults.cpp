#include "tools/common/WholeResults.h"

#include "abi/ElementTypes.h"
#include "abi/ManifestKeys.h"
#include "runtime/support/Error.h"
#include "runtime/support/Json.h"

namespace mc2::harness {

using namespace runtime;
using nlohmann::json;

[[noreturn]] static void refuse(const Kernel &kernel, const Parameter &result,
                                std::string_view evidence) {
  reject("{0}: each rank has only its own {1}, since {2}; if those are parts, "
         "mark {1} with mc2.shard, and if they are terms of a sum, add an "
         "all-reduce",
         kernel.op, result.name, evidence);
}

/// The sharded arguments that the compiler has traced the result to. The
/// runtime has no use for this key of the manifest.
static std::vector<std::string> findSources(const Library &library,
                                            const Kernel &kernel,
                                            const Parameter &result) try {
  std::string_view text = library.exported().manifest;
  // Most manifests are not worth parsing again.
  if (text.find(key::unmarkedParts) == text.npos)
    return {};
  json manifest = parseJson(text, text.size());
  for (const json &each : manifest.at(key::kernels))
    if (each.at(key::op) == kernel.op && each.contains(key::unmarkedParts) &&
        each.at(key::parameters).at(0).at(key::type) ==
            std::string(nameOf(kernel.parameters.front().type)))
      return each[key::unmarkedParts].value(result.name,
                                            std::vector<std::string>());
  return {};
} catch (const json::exception &error) {
  reject("the manifest of {} is damaged: {}", kernel.op, error.what());
}

void requireWhole(const Library &library, const Kernel &kernel,
                  const Parameter &result,
                  const std::map<std::string, Tensor> &arguments) {
  for (size_t axis = 0; axis < result.dims.size(); ++axis) {
    if (kernel.dimensions[result.dims[axis]].shareOf)
      refuse(kernel, result,
             fmt::format("its dimension {} is a rank's share", axis));
    // The sum of an all-reduce is whole, though as large as a rank's term.
    if (kernel.communicates || kernel.dimensions[result.dims[axis]].size)
      continue;
    for (const Parameter &each : kernel.parameters)
      if (each.shardAxis && arguments.contains(each.name) &&
          each.dims[*each.shardAxis] == result.dims[axis])
        refuse(kernel, result,
               fmt::format("its dimension {} is the sharded one of {}", axis,
                           each.name));
  }
  for (const std::string &source : findSources(library, kernel, result))
    if (arguments.contains(source))
      refuse(kernel, result,
             fmt::format("it is computed from a shard of {}", source));
}

void requireEqual(const Kernel &kernel, const Parameter &result,
                  std::span<const std::string> digests) {
  for (size_t rank = 1; rank < digests.size(); ++rank)
    if (digests[rank] != digests.front())
      reject("{0}: {1} has the digest {2} on rank 0, but {3} on rank {4}; give "
             "all ranks the same files, or mark {1} with mc2.shard if each has "
             "a part of it",
             kernel.op, result.name, digests.front(), digests[rank], rank);
}

} // namespace mc2::harness
