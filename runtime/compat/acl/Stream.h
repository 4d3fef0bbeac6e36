// ACL's streams, each of which is a queue of the device.
#ifndef MC2_RUNTIME_COMPAT_ACL_STREAM_H
#define MC2_RUNTIME_COMPAT_ACL_STREAM_H

#include "runtime/compat/acl/Failure.h"
#include "runtime/compat/acl/Registry.h"
#include "runtime/device/Device.h"

#include <atomic>
#include <optional>
#include <vector>

namespace mc2::runtime {

using Graph = std::vector<Launcher>;

struct Stream {
  /// `task` must ask mc2_acl_is_dropped first. It fails by throwing.
  void launch(std::function<void()> task);
  std::exception_ptr takeFailure();

  /// This is ACL's number of the device. All numbers stand for the CPU.
  int device = 0;
  aclrtStream handle = nullptr;
  std::atomic<bool> stopsOnFailure = false, hasFailed = false,
                    isDiscarded = false;
  /// The lock of the process's tables guards this.
  std::optional<Graph> capture;
  /// It comes last, since its tasks use the rest until it goes.
  std::unique_ptr<Queue> queue = cpuDevice().createQueue();
};

Registry<Stream> &streams();

/// Fails if `handle` is no stream. Null is the device's default stream.
std::shared_ptr<Stream> findStream(aclrtStream handle);

/// The same, but it also fails if the stream is being captured.
std::shared_ptr<Stream> findUncaptured(aclrtStream handle);

/// Of one device, or of all.
void synchronizeStreams(std::optional<int> device);
void discardStreams(int device);

} // namespace mc2::runtime

#endif // MC2_RUNTIME_COMPAT_ACL_STREAM_H
