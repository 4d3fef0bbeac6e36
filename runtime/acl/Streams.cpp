#include "runtime/acl/Registry.h"
#include "runtime/acl/Stream.h"

#include <unistd.h>
#include <utility>

namespace mc2::runtime {

Stream::Stream(int device)
    : ownDevice(device), launched(0), finished(0), work(), progress(),
      thread(startThread("mc2-stream", [this] { serve(); })) {}

Stream::~Stream() {
  launch(nullptr);
  thread.join();
}

void Stream::launch(std::function<void()> task) {
  std::scoped_lock lock(mutex);
  tasks.push_back(std::move(task));
  ++launched;
  work.ring();
}

void Stream::serve() {
  while (true) {
    work.waitUntil([&] { return launched != finished; });
    std::unique_lock lock(mutex);
    std::function<void()> task = std::move(tasks.front());
    tasks.pop_front();
    lock.unlock();
    if (!task)
      return;
    if (aclError code = guardAcl("a stream's task", task)) {
      lock.lock();
      if (!firstFailure)
        firstFailure = Failure::logged(code, aclGetRecentErrMsg());
      lock.unlock();
    }
    task = nullptr;
    ++finished;
    progress.ring();
  }
}

bool Stream::drain(Clock::time_point deadline) {
  auto isDone = [this, goal = launched.load()] { return finished >= goal; };
  if (deadline == Clock::time_point::max())
    progress.waitUntil(isDone);
  for (auto now = Clock::now(); !isDone() && now < deadline; now = Clock::now())
    progress.sleepUnless(isDone, deadline - now);
  return isDone();
}

std::optional<Failure> Stream::failure(bool clear) {
  std::scoped_lock lock(mutex);
  return clear ? std::exchange(firstFailure, std::nullopt) : firstFailure;
}

static Registry<Stream> &streams() {
  static auto &all = *new Registry<Stream>;
  return all;
}

std::shared_ptr<Stream> findStream(aclrtStream handle) {
  if (handle) {
    if (std::shared_ptr<Stream> stream = streams().find(handle))
      return stream;
    throw Failure(ACL_ERROR_RT_INVALID_HANDLE, "the stream {}",
                  streams().explainAbsence(handle));
  }
  // Ranks in threads that set no device must not queue behind each other.
  int owner = currentDevice().value_or(-gettid());
  auto lock = lockProcessTables();
  static auto &defaults = *new std::map<int, aclrtStream>;
  if (!streams().find(defaults[owner]))
    defaults[owner] =
        streams().add(std::make_shared<Stream>(currentDevice().value_or(0)));
  return streams().find(defaults[owner]);
}

void synchronizeStreams(std::optional<int> device) {
  std::optional<Failure> first;
  for (const std::shared_ptr<Stream> &stream : streams().all()) {
    if (device && stream->device() != device)
      continue;
    stream->drain();
    if (std::optional<Failure> failure = stream->failure(/*clear=*/true);
        !first)
      first = failure;
  }
  if (first)
    throw Failure(*first);
}

} // namespace mc2::runtime

using namespace mc2::runtime;

aclError mc2_acl_launch(aclrtStream stream, aclError (*run)(void *),
                        void *closure) {
  return guardAcl("launching a task", [&] {
    findStream(stream)->launch([=] {
      if (aclError code = run(closure))
        throw Failure::logged(code, aclGetRecentErrMsg());
    });
  });
}

aclError aclrtCreateStream(aclrtStream *stream) {
  return guardAcl(__func__, [&] {
    required(stream, "stream");
    *stream =
        streams().add(std::make_shared<Stream>(currentDevice().value_or(0)));
  });
}

aclError aclrtCreateStreamWithConfig(aclrtStream *stream, uint32_t, uint32_t) {
  return aclrtCreateStream(stream);
}

aclError aclrtDestroyStream(aclrtStream stream) {
  return guardAcl(__func__, [&] {
    findStream(required(stream, "stream"))->drain();
    streams().remove(stream);
  });
}

aclError aclrtSynchronizeStreamWithTimeout(aclrtStream stream,
                                           int32_t milliseconds) {
  return guardAcl(__func__, [&] {
    if (milliseconds < -1)
      throw Failure(ACL_ERROR_RT_PARAM_INVALID,
                    "the timeout is {} ms, but must be -1 or more",
                    milliseconds);
    std::shared_ptr<Stream> found = findStream(stream);
    if (!found->drain(milliseconds == -1
                          ? Clock::time_point::max()
                          : Clock::now() +
                                std::chrono::milliseconds(milliseconds)))
      throw Failure(ACL_ERROR_RT_STREAM_SYNC_TIMEOUT,
                    "the stream is still busy after {} ms", milliseconds);
    if (std::optional<Failure> failure = found->failure(/*clear=*/true))
      throw Failure(*failure);
  });
}

aclError aclrtSynchronizeStream(aclrtStream stream) {
  return aclrtSynchronizeStreamWithTimeout(stream, -1);
}

aclError aclrtStreamQuery(aclrtStream stream, aclrtStreamStatus *status) {
  return guardAcl(__func__, [&] {
    *required(status, "status") = findStream(stream)->drain(Clock::now())
                                      ? ACL_STREAM_STATUS_COMPLETE
                                      : ACL_STREAM_STATUS_NOT_READY;
  });
}
