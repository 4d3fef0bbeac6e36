#include "runtime/comm/Signature.h"

#include "runtime/support/DType.h"

#include <fmt/core.h>

namespace mc2::runtime {

Signature::Signature(std::string_view opName, int64_t kind) : kind(kind) {
  opName.copy(op.data(), op.size() - 1);
}

std::string Signature::describe() const {
  if (kind == Extents || kind == GatherBytes)
    return fmt::format("{} (exchange of {})", op.data(),
                       kind == Extents ? "sizes" : "bytes");
  constexpr std::array kinds{"all-reduce", "reduce-scatter", "all-gather"};
  std::string shape =
      rowGroup > 1 ? fmt::format("{}x{}x{}", rows / rowGroup, rowGroup, columns)
                   : fmt::format("{}x{}", rows, columns);
  std::string order =
      kind == MC2_ALL_GATHER ? "" : fmt::format(", leaf {}", leaf);
  return fmt::format("{} ({} of {} {}{})", op.data(), kinds.at(kind), shape,
                     nameOf(static_cast<mc2_dtype>(resultType)), order);
}

} // namespace mc2::runtime
