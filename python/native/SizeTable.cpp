#include "python/native/SizeTable.h"

#include "runtime/support/Error.h"

#include <map>

namespace mc2::python {

/// Rounds down, as Python does.
static int64_t divide(int64_t left, int64_t right) {
  if (right == 0)
    runtime::reject("a size of the program is {} divided by 0", left);
  return left / right - (left % right != 0 && (left < 0) != (right < 0));
}

SizeTable::SizeTable(size_t symbols, std::span<const Written> written)
    : symbols(symbols) {
  const std::map<std::string, int64_t (*)(int64_t, int64_t)> operators{
      {"=", nullptr},
      {"+", [](int64_t a, int64_t b) { return a + b; }},
      {"*", [](int64_t a, int64_t b) { return a * b; }},
      {"//", divide},
      {"%", [](int64_t a, int64_t b) { return a - divide(a, b) * b; }},
      {"max", [](int64_t a, int64_t b) { return std::max(a, b); }},
      {"min", [](int64_t a, int64_t b) { return std::min(a, b); }}};
  for (const auto &[name, left, right] : written)
    formulas.push_back({operators.at(name), left, right});
}

void SizeTable::evaluate(std::vector<int64_t> &values) const {
  values.reserve(symbols + formulas.size());
  for (auto [apply, left, right] : formulas)
    values.push_back(apply ? apply(values.at(left), values.at(right)) : left);
}

} // namespace mc2::python
