// Lines on standard error, as far as MC2_LOG asks for them.
#ifndef MC2_RUNTIME_SUPPORT_LOG_H
#define MC2_RUNTIME_SUPPORT_LOG_H

#include <array>
#include <fmt/core.h>

namespace mc2::runtime {

enum class LogLevel { Off, Error, Warning, Info, Debug };

/// In the order of LogLevel.
inline constexpr std::array<std::string_view, 5> logLevelNames{
    "off", "error", "warning", "info", "debug"};

bool isLogged(LogLevel level);
/// Allocates nothing, so it can report a lack of memory.
void writeLogLine(LogLevel level,
                  std::initializer_list<std::string_view> parts) noexcept;

template <typename... Args>
void log(LogLevel level, fmt::format_string<Args...> format, Args &&...args) {
  if (isLogged(level))
    writeLogLine(level, {fmt::format(format, std::forward<Args>(args)...)});
}

} // namespace mc2::runtime

#endif // MC2_RUNTIME_SUPPORT_LOG_H
