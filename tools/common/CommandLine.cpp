#include "tools/common/CommandLine.h"

#include "runtime/support/Error.h"

#include <csignal>

namespace mc2::harness {

using namespace runtime;

std::string_view CommandLine::take() {
  std::string_view next = rest.front();
  rest = rest.subspan(1);
  return next;
}

bool CommandLine::flag(std::string_view name) {
  if (empty() || rest.front() != name)
    return false;
  take();
  return true;
}

std::optional<std::string_view> CommandLine::option(std::string_view name) {
  std::string_view value;
  std::string joined =
      name.starts_with("--") ? fmt::format("{}=", name) : std::string(name);
  if (flag(name))
    value = empty() ? "" : take();
  else if (!empty() && std::string_view(rest.front()).starts_with(joined))
    value = take().substr(joined.size());
  else
    return std::nullopt;
  if (value.empty())
    reject("{} needs a value", name);
  return value;
}

std::string_view CommandLine::positional() {
  std::string_view next = take();
  if (next.starts_with("-"))
    reject("unknown option '{}'; see --help", next);
  return next;
}

int runTool(std::string_view name, const std::function<void()> &body) {
  // A write beyond `ulimit -f` then fails, and gets a message.
  std::signal(SIGXFSZ, SIG_IGN);
  try {
    body();
    if (std::fflush(stdout) != 0)
      failWithErrno("write to standard output");
    if (std::ferror(stdout))
      fail(MC2_SYSTEM_ERROR, "cannot write to standard output");
    return 0;
  } catch (...) {
    Error error = currentError();
    fmt::print(stderr, "{}: error: {}\n", name, error.what());
    bool isBadInput = error.status() == MC2_INVALID_ARGUMENT ||
                      error.status() == MC2_NOT_SUPPORTED;
    return isBadInput ? 2 : 1;
  }
}

} // namespace mc2::harness
