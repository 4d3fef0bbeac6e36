// Settings from the environment. A bad value is an error, never the default.
#ifndef MC2_RUNTIME_SUPPORT_SETTINGS_H
#define MC2_RUNTIME_SUPPORT_SETTINGS_H

#include <chrono>
#include <cstdint>
#include <optional>
#include <string_view>

namespace mc2::runtime {

inline constexpr int maxThreads = 1024;

struct CommSettings {
  /// HCCL_BUFFSIZE. Each rank has twice this much shared memory.
  int64_t bufferMegabytes = 200;
  /// HCCL_EXEC_TIMEOUT. Zero means no limit.
  std::chrono::milliseconds execTimeout{1'836'000};
  /// HCCL_CONNECT_TIMEOUT.
  std::chrono::milliseconds connectTimeout{120'000};

  static CommSettings fromEnvironment();
};

/// MC2_NUM_THREADS.
std::optional<int> threadsFromEnvironment();

/// The variable's value, unless it is unset or empty.
std::optional<std::string_view> environmentValue(const char *name);

/// Parses `text`, which the user gave as `name`.
int64_t parseInteger(std::string_view name, std::string_view text, int64_t min,
                     int64_t max);

} // namespace mc2::runtime

#endif // MC2_RUNTIME_SUPPORT_SETTINGS_H
