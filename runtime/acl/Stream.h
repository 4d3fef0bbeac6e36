// A thread that runs tasks in order.
#ifndef MC2_RUNTIME_ACL_STREAM_H
#define MC2_RUNTIME_ACL_STREAM_H

#include "runtime/acl/Failure.h"
#include "runtime/support/Waiting.h"

#include <deque>
#include <functional>
#include <mutex>
#include <thread>

namespace mc2::runtime {

class Stream {
public:
  explicit Stream(int device);
  /// Finishes its tasks first.
  ~Stream();

  int device() const { return ownDevice; }

  /// A task fails by throwing. Later ones still run: other ranks wait for them.
  void launch(std::function<void()> task);
  /// Waits for the tasks so far. Returns false if they outlast `deadline`.
  bool drain(Clock::time_point deadline = Clock::time_point::max());
  /// The first failure since it was last cleared.
  std::optional<Failure> failure(bool clear);

private:
  void serve();

  int ownDevice;
  std::mutex mutex;
  std::deque<std::function<void()>> tasks;
  std::optional<Failure> firstFailure;
  std::atomic<uint64_t> launched, finished;
  Doorbell work, progress;
  std::thread thread;
};

/// Fails if `handle` is no stream. Null is the device's default stream.
std::shared_ptr<Stream> findStream(aclrtStream handle);

/// Of one device, or of all.
void synchronizeStreams(std::optional<int> device);

/// The calling thread's, if it has set one.
std::optional<int> &currentDevice();

} // namespace mc2::runtime

#endif // MC2_RUNTIME_ACL_STREAM_H
