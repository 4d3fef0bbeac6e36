#include "runtime/comm/ranks/Signature.h"
#include "abi/kernel_abi.h"

#include "abi/ElementTypes.h"

#include <fmt/format.h>

namespace mc2::runtime {

static std::string_view pick(std::initializer_list<std::string_view> names,
                             int32_t index) {
  return index >= 0 && index < std::ssize(names) ? names.begin()[index] : "?";
}

bool Signature::isSameCall(const Signature &other) const {
  auto fieldsOf = [](const Signature &s) {
    return std::tie(s.kind, s.level, s.partType, s.resultType, s.reduction,
                    s.root, s.rows, s.rowGroup, s.columns, s.leaf, s.op);
  };
  return fieldsOf(*this) == fieldsOf(other);
}

std::string Signature::describe() const {
  std::string_view type = nameOf(static_cast<mc2_dtype>(resultType));
  std::vector<std::string> parts;
  if (kind == Extents) {
    parts.emplace_back("exchange of sizes");
  } else if (kind == Plain) {
    if (resultType != none)
      parts.push_back(rows == none ? std::string(type)
                                   : fmt::format("{} {}", rows, type));
    if (reduction != none)
      parts.emplace_back(pick({"sum", "product", "max", "min"}, reduction));
    if (root != none)
      parts.push_back(fmt::format("root {}", root));
  } else if (kind == FirstExchange + int{MC2_COUNT_TOKENS}) {
    parts.emplace_back("count of tokens");
  } else if (kind >= FirstExchange) {
    parts.push_back(fmt::format(
        "{} {} of {} {}", rows == none ? columns : rows,
        rows == none ? "columns" : "rows", type,
        pick({"dealt out", "dealt out", "to experts", "from experts"},
             kind - FirstExchange)));
  } else {
    parts.push_back(fmt::format(
        "{} of {}x{} {}",
        pick({"all-reduce", "reduce-scatter", "all-gather"}, kind),
        rowGroup > 1 ? fmt::format("{}x{}", rows / rowGroup, rowGroup)
                     : std::to_string(rows),
        columns, type));
    if (kind != MC2_ALL_GATHER)
      parts.push_back(leaf == MC2_TENSOR_CORE_ORDER
                          ? "order tensor_cores"
                          : fmt::format("leaf {}", leaf));
  }
  parts.push_back(fmt::format("level {}", level));
  return fmt::format("{} ({})", op.view(), fmt::join(parts, ", "));
}

} // namespace mc2::runtime
