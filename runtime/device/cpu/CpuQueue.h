// A queue whose work runs on a thread of its own.
#ifndef MC2_RUNTIME_DEVICE_CPU_CPUQUEUE_H
#define MC2_RUNTIME_DEVICE_CPU_CPUQUEUE_H

#include "runtime/device/Device.h"

namespace mc2::runtime {

std::unique_ptr<Queue> createCpuQueue();

} // namespace mc2::runtime

#endif // MC2_RUNTIME_DEVICE_CPU_CPUQUEUE_H
