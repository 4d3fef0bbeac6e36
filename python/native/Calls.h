// Calls into the runtime, as Python wants them: with exceptions, without the
// GIL, and open to Ctrl-C.
#ifndef MC2_PYTHON_NATIVE_CALLS_H
#define MC2_PYTHON_NATIVE_CALLS_H

#include "runtime/support/Error.h"

#include <nanobind/nanobind.h>

namespace mc2::python {

namespace nb = nanobind;

/// Bad input that Python knows as a TypeError.
struct WrongType : runtime::Error {
  template <typename... Args>
  explicit WrongType(fmt::format_string<Args...> format, Args &&...args)
      : Error(MC2_INVALID_ARGUMENT,
              fmt::format(format, std::forward<Args>(args)...)) {}
};

/// Python's `str`. Given an attribute, nb::str would only cast it.
inline std::string textOf(nb::handle object) { return nb::str(object).c_str(); }

/// Makes our errors those of mc2._errors.
void translateErrors();

/// Throws unless `status` is MC2_OK. An exception from a signal handler comes
/// first, since it caused the status.
void check(mc2_status status);

/// Takes the GIL, and runs Python's signal handlers. `check` then throws what
/// one of them has raised.
bool isInterrupted();

/// While it lives, the runtime's waits on this thread run Python's signal
/// handlers.
class SignalChecks {
public:
  SignalChecks();
  ~SignalChecks();
  SignalChecks(const SignalChecks &) = delete;
  SignalChecks &operator=(const SignalChecks &) = delete;
};

template <typename Function, typename... Args>
void callWithoutGil(Function function, Args... args) {
  mc2_status status = MC2_OK;
  {
    SignalChecks checks;
    nb::gil_scoped_release release;
    status = function(args...);
  }
  check(status);
}

} // namespace mc2::python

#endif // MC2_PYTHON_NATIVE_CALLS_H
