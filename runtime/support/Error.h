// The one exception of the runtime. It never crosses the C API or a kernel.
#ifndef MC2_RUNTIME_SUPPORT_ERROR_H
#define MC2_RUNTIME_SUPPORT_ERROR_H

#include "mc2/runtime.h"

#include <fmt/core.h>
#include <stdexcept>

namespace mc2::runtime {

class Error : public std::runtime_error {
public:
  Error(mc2_status status, const std::string &message)
      : std::runtime_error(message), code(status) {}
  mc2_status status() const { return code; }

private:
  mc2_status code;
};

/// A failure that the other ranks know of already.
struct SharedError : Error {
  using Error::Error;
};

template <typename... Args>
[[noreturn]] void fail(mc2_status status, fmt::format_string<Args...> format,
                       Args &&...args) {
  throw Error(status, fmt::format(format, std::forward<Args>(args)...));
}

/// Fails because of something that the user gave us.
template <typename... Args>
[[noreturn]] void reject(fmt::format_string<Args...> format, Args &&...args) {
  fail(MC2_INVALID_ARGUMENT, format, std::forward<Args>(args)...);
}

/// Fails with "cannot <action>: <errno's text>".
[[noreturn]] void failWithErrno(std::string_view action,
                                mc2_status status = MC2_SYSTEM_ERROR);

template <typename T>
T *nonNull(T *pointer, std::string_view name) {
  if (!pointer)
    reject("{} is null", name);
  return pointer;
}

/// The status that another rank has sent. Whatever it says, it is a failure.
constexpr mc2_status failureOf(uint64_t code) {
  return code > MC2_OK && code <= MC2_ABORTED ? static_cast<mc2_status>(code)
                                              : MC2_PEER_FAILED;
}

/// The exception being handled, as an Error.
Error currentError();

} // namespace mc2::runtime

#endif // MC2_RUNTIME_SUPPORT_ERROR_H
