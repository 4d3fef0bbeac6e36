#include "runtime/support/Log.h"

#include "runtime/support/Text.h"

#include <tuple>
#include <unistd.h>

namespace mc2::runtime {

bool isLogged(LogLevel level) {
  // A bad value is refused with the other settings; that error must be seen.
  static const LogLevel limit = [] {
    std::string name = toLower(environmentValue("MC2_LOG").value_or(""));
    for (size_t index = 0; index < logLevelNames.size(); ++index)
      if (logLevelNames[index] == name)
        return static_cast<LogLevel>(index);
    return LogLevel::Warning;
  }();
  return level <= limit;
}

void writeLogLine(LogLevel level, std::string_view text) {
  std::string line = fmt::format(
      "mc2: {}: {}\n", logLevelNames[static_cast<size_t>(level)], text);
  // One write, so that the lines of several ranks do not mix.
  std::ignore = write(STDERR_FILENO, line.data(), line.size());
}

} // namespace mc2::runtime
