#include "python/native/Calls.h"

#include <cstring>

namespace mc2::python {

void translateErrors() {
  nb::register_exception_translator([](const std::exception_ptr &thrown,
                                       void *) {
    try {
      std::rethrow_exception(thrown);
    } catch (const runtime::Error &error) {
      nb::module_ errors = nb::module_::import_("mc2._errors");
      nb::object type =
          dynamic_cast<const WrongType *>(&error)
              ? nb::object(errors.attr("InvalidTypeError"))
              : errors.attr(
                    "BY_STATUS")[nb::int_(static_cast<int>(error.status()))];
      // Messages quote paths and settings, which need not be UTF-8.
      nb::object message = nb::steal(PyUnicode_DecodeUTF8(
          error.what(), std::strlen(error.what()), "replace"));
      if (message)
        PyErr_SetObject(type.ptr(), message.ptr());
    }
  });
}

void check(mc2_status status) {
  if (PyErr_Occurred())
    throw nb::python_error();
  if (status != MC2_OK)
    throw runtime::Error(status, mc2_last_error());
}

/// Python runs signal handlers on its main thread alone.
static bool isMainThread() {
  nb::module_ threading = nb::module_::import_("threading");
  return threading.attr("main_thread")().attr("ident").equal(
      threading.attr("get_ident")());
}

bool isInterrupted() {
  nb::gil_scoped_acquire acquire;
  return PyErr_Occurred() || PyErr_CheckSignals() != 0;
}

static int runSignalHandlers(void *) { return isInterrupted(); }

/// A signal handler may call us in turn.
static thread_local int depth = 0;

SignalChecks::SignalChecks() {
  thread_local const bool handlesSignals = isMainThread();
  if (depth++ == 0 && handlesSignals)
    mc2_set_interrupt_check(runSignalHandlers, nullptr);
}

SignalChecks::~SignalChecks() {
  if (--depth == 0)
    mc2_set_interrupt_check(nullptr, nullptr);
}

} // namespace mc2::python
