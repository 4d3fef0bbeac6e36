// Lets the program that we are a guest in end a wait, as for Ctrl-C.
#ifndef MC2_RUNTIME_SUPPORT_INTERRUPTION_H
#define MC2_RUNTIME_SUPPORT_INTERRUPTION_H

#include "mc2/runtime.h"

#include <chrono>

namespace mc2::runtime {

/// No thread that has a check sleeps for longer than this at a time.
inline constexpr std::chrono::milliseconds interruptionInterval(50);

/// See mc2_set_interrupt_check.
void setInterruptCheck(mc2_interrupt_check check, void *closure);
bool isInterruptible();
bool isInterrupted();
void throwIfInterrupted();

} // namespace mc2::runtime

#endif // MC2_RUNTIME_SUPPORT_INTERRUPTION_H
