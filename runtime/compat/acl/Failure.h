// Errors within libascendcl and libhccl, which have codes of their own.
#ifndef MC2_RUNTIME_COMPAT_ACL_FAILURE_H
#define MC2_RUNTIME_COMPAT_ACL_FAILURE_H

#include "runtime/compat/acl/Bridge.h"

#include <fmt/core.h>
#include <stdexcept>

namespace mc2::runtime {

struct Failure : std::runtime_error {
  template <typename... Args>
  Failure(int code, fmt::format_string<Args...> format, Args &&...args)
      : std::runtime_error(fmt::format(format, std::forward<Args>(args)...)),
        code(code) {}

  static Failure logged(int code, const char *message) {
    Failure failure(code, "{}", message);
    failure.isLogged = true;
    return failure;
  }

  int code;
  /// Whether it is in the log already.
  bool isLogged = false;
};

/// Returns 0, or reports what `body` throws and returns its code.
template <typename Body>
int guardWithCodes(const char *function, int outOfMemory, int internal,
                   const Body &body) noexcept {
  try {
    body();
    return 0;
  } catch (const Failure &failure) {
    mc2_acl_report(failure.isLogged ? nullptr : function, failure.what());
    return failure.code;
  } catch (const std::bad_alloc &) {
    mc2_acl_report(function, "out of memory");
    return outOfMemory;
  } catch (const std::exception &error) {
    mc2_acl_report(function, error.what());
    return internal;
  }
}

template <typename T>
T *required(T *pointer, std::string_view name,
            int code = ACL_ERROR_INVALID_PARAM) {
  if (!pointer)
    throw Failure(code, "{} is null", name);
  return pointer;
}

template <typename Body>
aclError guardAcl(const char *function, const Body &body) noexcept {
  return guardWithCodes(function, ACL_ERROR_RT_MEMORY_ALLOCATION,
                        ACL_ERROR_RT_INTERNAL_ERROR, body);
}

} // namespace mc2::runtime

#endif // MC2_RUNTIME_COMPAT_ACL_FAILURE_H
