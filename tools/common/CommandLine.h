// What the runtime's tools share: reading options, and reporting failure.
#ifndef MC2_TOOLS_COMMON_COMMANDLINE_H
#define MC2_TOOLS_COMMON_COMMANDLINE_H

#include <functional>
#include <optional>
#include <span>
#include <string_view>

namespace mc2::harness {

/// The arguments that have not been taken yet.
class CommandLine {
public:
  CommandLine(int argc, char **argv) : rest(argv + 1, argv + argc) {}

  bool empty() const { return rest.empty(); }
  /// Takes the next argument if it is `name`.
  bool flag(std::string_view name);
  /// Takes `name VALUE`, `name=VALUE`, or for a short name `nameVALUE`.
  std::optional<std::string_view> option(std::string_view name);
  /// Takes the next argument; fails if it looks like an option.
  std::string_view positional();

private:
  std::string_view take();

  std::span<char *const> rest;
};

/// Runs `body`, prints the error if there is one, and returns the exit status:
/// 2 for bad usage or input, and 1 for any other failure.
int runTool(std::string_view name, const std::function<void()> &body);

} // namespace mc2::harness

#endif // MC2_TOOLS_COMMON_COMMANDLINE_H
