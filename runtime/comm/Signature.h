// What the ranks of a collective must agree on.
#ifndef MC2_RUNTIME_COMM_SIGNATURE_H
#define MC2_RUNTIME_COMM_SIGNATURE_H

#include "mc2/kernel_abi.h"

#include <array>
#include <string>
#include <string_view>

namespace mc2::runtime {

/// Plain data, because peers read it from shared memory.
struct Signature {
  /// The kinds of collective beyond those of mc2_collective.
  enum { Extents = -1, GatherBytes = -2 };

  Signature(std::string_view opName, int64_t kind);
  bool operator==(const Signature &) const = default;
  std::string describe() const;

  std::array<char, 64> op{};
  int64_t kind;
  int64_t partType = 0, resultType = 0;
  int64_t rows = 0, rowGroup = 1, columns = 0;
  int64_t leaf = 0;
};

} // namespace mc2::runtime

#endif // MC2_RUNTIME_COMM_SIGNATURE_H
