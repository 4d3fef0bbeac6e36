#include "runtime/support/Interruption.h"

#include "runtime/support/Error.h"

#include <exception>

namespace mc2::runtime {

static thread_local mc2_interrupt_check interruptCheck;
static thread_local void *interruptClosure;

void setInterruptCheck(mc2_interrupt_check check, void *closure) {
  interruptCheck = check;
  interruptClosure = closure;
}

bool isInterruptible() {
  // Cleaning up after a failure must not throw again.
  return interruptCheck && std::uncaught_exceptions() == 0;
}

bool isInterrupted() {
  return isInterruptible() && interruptCheck(interruptClosure);
}

void throwIfInterrupted() {
  if (isInterrupted())
    fail(MC2_ABORTED, "the call was interrupted");
}

} // namespace mc2::runtime
