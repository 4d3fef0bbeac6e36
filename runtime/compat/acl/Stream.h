// ACL's streams, each of which is a queue of the device.
#ifndef MC2_RUNTIME_COMPAT_ACL_STREAM_H
#define MC2_RUNTIME_COMPAT_ACL_STREAM_H

#include "runtime/compat/acl/Failure.h"
#include "runtime/device/Device.h"

#include <optional>

namespace mc2::runtime {

struct Stream {
  /// This is ACL's number of the device. All numbers stand for the CPU.
  int device = 0;
  std::unique_ptr<Queue> queue = cpuDevice().createQueue();
};

/// Fails if `handle` is no stream. Null is the device's default stream.
std::shared_ptr<Stream> findStream(aclrtStream handle);

/// Of one device, or of all.
void synchronizeStreams(std::optional<int> device);

/// The calling thread's, if it has set one.
std::optional<int> &currentDevice();

} // namespace mc2::runtime

#endif // MC2_RUNTIME_COMPAT_ACL_STREAM_H
