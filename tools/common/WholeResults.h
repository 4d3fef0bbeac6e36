// Keeps one rank's part of a result from passing for all of it.
#ifndef MC2_TOOLS_COMMON_WHOLERESULTS_H
#define MC2_TOOLS_COMMON_WHOLERESULTS_H

#include "runtime/kernel/Library.h"
#include "tools/common/Tensor.h"

#include <map>
#include <span>

namespace mc2::harness {

/// For a result with no shard axis on several ranks. Fails if the manifest
/// shows that it is only a part, given these arguments.
void requireWhole(const runtime::Library &library,
                  const runtime::Kernel &kernel,
                  const runtime::Parameter &result,
                  const std::map<std::string, Tensor> &arguments);

/// Fails unless all ranks have the same digest of it.
void requireEqual(const runtime::Kernel &kernel,
                  const runtime::Parameter &result,
                  std::span<const std::string> digests);

} // namespace mc2::harness

#endif // MC2_TOOLS_COMMON_WHOLERESULTS_H
