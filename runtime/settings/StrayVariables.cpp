#include "runtime/settings/StrayVariables.h"

#include "runtime/settings/Variables.h"
#include "runtime/support/Process.h"
#include "runtime/support/Text.h"

#include <algorithm>
#include <numeric>
#include <set>
#include <unistd.h>

namespace mc2::runtime {

static size_t editDistance(std::string_view from, std::string_view to) {
  std::vector<size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (char letter : from) {
    size_t diagonal = row[0]++;
    for (size_t index = 1; index < row.size(); ++index) {
      size_t replaced = diagonal + (letter == to[index - 1] ? 0 : 1);
      diagonal = row[index];
      row[index] = std::min({replaced, row[index] + 1, row[index - 1] + 1});
    }
  }
  return row.back();
}

/// What to say about the variable `name`; nothing if it is known or foreign.
static std::optional<std::string> adviceOn(std::string_view name) {
  std::string lower = toLower(name);
  // Other libraries' variables are one letter from ours.
  if (lower.substr(0, 5).ends_with("ccl_") && !lower.starts_with('h'))
    return std::nullopt;

  const Variable *nearest = nullptr;
  size_t distance = SIZE_MAX;
  for (const Variable &variable : allVariables()) {
    if (variable.name == name)
      return std::nullopt;
    if (size_t own = editDistance(lower, toLower(variable.name));
        own < distance) {
      nearest = &variable;
      distance = own;
    }
  }
  bool isHccl = lower.starts_with("hccl_");
  // Short names are all near each other, and MKL_NUM_THREADS is near ours.
  size_t nearEnough = isHccl || lower.starts_with("mc2_")
                          ? std::min<size_t>(lower.size() / 4, 4)
                      : lower.size() >= 12 ? 1
                                           : 0;
  if (nearest && distance <= nearEnough)
    return fmt::format("{} is ignored; did you mean {}?", name, nearest->name);
  if (isHccl)
    return fmt::format("{} is ignored; mc2-info lists the settings", name);
  return std::nullopt;
}

void warnOfStrayVariables() {
  auto lock = lockProcessTables();
  static auto &seen = *new std::set<std::string, std::less<>>;
  for (char **entry = environ; entry && *entry; ++entry) {
    std::string_view text = *entry, name = text.substr(0, text.find('='));
    if (text.size() > name.size() + 1 && seen.emplace(name).second)
      if (std::optional<std::string> advice = adviceOn(name))
        log(LogLevel::Warning, "{}", *advice);
  }
}

} // namespace mc2::runtime
