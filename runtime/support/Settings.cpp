#include "runtime/support/Settings.h"

#include "runtime/support/Error.h"

#include <charconv>
#include <climits>
#include <cstdlib>

namespace mc2::runtime {

static std::optional<int64_t> parseDigits(std::string_view text) {
  int64_t value = 0;
  const char *end = text.data() + text.size();
  auto [stop, error] = std::from_chars(text.data(), end, value);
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

static std::chrono::milliseconds
parseSeconds(std::string_view name, std::string_view text, bool allowZero) {
  size_t dot = text.find('.');
  std::string_view decimals = dot == text.npos ? "0" : text.substr(dot + 1);
  std::optional<int64_t> whole = parseDigits(text.substr(0, dot));
  std::optional<int64_t> fraction = parseDigits(decimals);
  if (!whole || !fraction || decimals.size() > 2 || *whole > INT_MAX ||
      (!allowZero && *whole == 0 && *fraction == 0))
    reject("{} is '{}', but must be seconds from {} to {}, with at most two "
           "decimals",
           name, text, allowZero ? "0" : "0.01", INT_MAX);
  return std::chrono::milliseconds(
      *whole * 1000 + *fraction * (decimals.size() == 1 ? 100 : 10));
}

std::optional<std::string_view> environmentValue(const char *name) {
  const char *value = std::getenv(name);
  if (!value || !*value)
    return std::nullopt;
  return value;
}

CommSettings CommSettings::fromEnvironment() {
  CommSettings settings;
  if (auto text = environmentValue("HCCL_BUFFSIZE"))
    settings.bufferMegabytes = parseInteger("HCCL_BUFFSIZE", *text, 1, INT_MAX);
  if (auto text = environmentValue("HCCL_EXEC_TIMEOUT"))
    settings.execTimeout =
        parseSeconds("HCCL_EXEC_TIMEOUT", *text, /*allowZero=*/true);
  if (auto text = environmentValue("HCCL_CONNECT_TIMEOUT"))
    settings.connectTimeout =
        parseSeconds("HCCL_CONNECT_TIMEOUT", *text, /*allowZero=*/false);
  return settings;
}

std::optional<int> threadsFromEnvironment() {
  if (auto text = environmentValue("MC2_NUM_THREADS"))
    return parseInteger("MC2_NUM_THREADS", *text, 1, maxThreads);
  return std::nullopt;
}

} // namespace mc2::runtime
