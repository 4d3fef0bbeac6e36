#include "runtime/support/Text.h"

#include "runtime/support/Error.h"

#include <algorithm>
#include <charconv>
#include <cstdlib>

namespace mc2::runtime {

std::string_view unwrap(std::string_view text) {
  constexpr std::string_view blanks = " \t\r\n";
  while (true) {
    text.remove_prefix(std::min(text.find_first_not_of(blanks), text.size()));
    text = text.substr(0, text.find_last_not_of(blanks) + 1);
    if (text.size() < 2 || text.front() != text.back() ||
        (text.front() != '"' && text.front() != '\''))
      return text;
    text = text.substr(1, text.size() - 2);
  }
}

std::string toLower(std::string_view text) {
  std::string lower(text);
  // Not std::tolower, which follows the locale of the program that hosts us.
  for (char &letter : lower)
    if (letter >= 'A' && letter <= 'Z')
      letter += 'a' - 'A';
  return lower;
}

bool equalIgnoringCase(std::string_view left, std::string_view right) {
  return toLower(left) == toLower(right);
}

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  for (size_t start = 0; start <= text.size();) {
    size_t end = std::min(text.find(separator, start), text.size());
    parts.push_back(unwrap(text.substr(start, end - start)));
    start = end + 1;
  }
  return parts;
}

std::optional<int64_t> parseDigits(std::string_view text) {
  int64_t value = 0;
  const char *begin = std::to_address(text.begin());
  const char *end = std::to_address(text.end());
  auto [stop, error] = std::from_chars(begin, end, value);
  if (error != std::errc() || stop != end || text.front() == '-')
    return std::nullopt;
  return value;
}

int64_t parseInteger(std::string_view name, std::string_view text, int64_t min,
                     int64_t max) {
  std::optional<int64_t> value = parseDigits(text);
  if (!value || *value < min || *value > max)
    reject("{} is '{}', but must be an integer from {} to {}", name, text, min,
           max);
  return *value;
}

std::optional<std::string_view> environmentValue(const char *name) {
  const char *value = std::getenv(name);
  if (!value || unwrap(value).empty())
    return std::nullopt;
  return unwrap(value);
}

} // namespace mc2::runtime
