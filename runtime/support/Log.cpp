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

void writeLogLine(LogLevel level,
                  std::initializer_list<std::string_view> parts) noexcept {
  std::array<char, 4096> line;
  size_t size = 0;
  auto append = [&](std::string_view text) {
    size += text.copy(&line[size], line.size() - 1 - size);
  };
  append("mc2: ");
  append(logLevelNames[static_cast<size_t>(level)]);
  append(": ");
  for (std::string_view part : parts)
    append(part);
  line[size++] = '\n';
  // One write, so that the lines of several ranks do not mix.
  std::ignore = write(STDERR_FILENO, line.data(), size);
}

} // namespace mc2::runtime
