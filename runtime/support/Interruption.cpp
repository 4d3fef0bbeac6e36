#include "runtime/support/Interruption.h"

#include "runtime/support/Error.h"

#include <exception>

namespace mc2::runtime {

static thread_local mc2_interrupt_check interruptCheck;

void setInterruptCheck(mc2_interrupt_check check) { interruptCheck = check; }

bool isInterruptible() {
  // Cleaning up after a failure must not throw again.
  return interruptCheck && std::uncaught_exceptions() == 0;
}

void throwIfInterrupted() {
  if (isInterruptible() && interruptCheck())
    fail(MC2_ABORTED, "the call was interrupted");
}

} // namespace mc2::runtime
