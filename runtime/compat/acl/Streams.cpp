#include "mc2/runtime.h"
#include "runtime/compat/acl/Context.h"
#include "runtime/compat/acl/Registry.h"
#include "runtime/compat/acl/Stream.h"

#include <unistd.h>

namespace mc2::runtime {

Registry<Stream> &streams() {
  static auto &all = *new Registry<Stream>;
  return all;
}

/// The stream whose thread this is.
static thread_local Stream *running = nullptr;

void Stream::launch(std::function<void()> task) {
  queue->launch([this, task = std::move(task)] {
    running = this;
    mc2_set_interrupt_check([](void *) -> int { return running->isDiscarded; },
                            nullptr);
    try {
      task();
    } catch (...) {
      hasFailed = true;
      throw;
    }
  });
}

std::exception_ptr Stream::takeFailure() {
  hasFailed = false;
  return queue->takeFailure();
}

static aclrtStream createStream() {
  auto stream = std::make_shared<Stream>(currentDevice().value_or(0));
  return stream->handle = streams().add(stream);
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
    defaults[owner] = createStream();
  return streams().find(defaults[owner]);
}

std::shared_ptr<Stream> findUncaptured(aclrtStream handle) {
  std::shared_ptr<Stream> stream = findStream(handle);
  auto lock = lockProcessTables();
  if (stream->capture)
    throw Failure(ACL_ERROR_RT_STREAM_CAPTURED,
                  "the stream is being captured, and a graph holds only "
                  "copies, collectives and operators");
  return stream;
}

static void destroy(Stream &stream) {
  stream.queue->drain(Clock::time_point::max());
  streams().remove(stream.handle);
}

void discardStreams(int device) {
  std::vector<std::shared_ptr<Stream>> own = streams().all();
  std::erase_if(own, [&](const auto &each) { return each->device != device; });
  // One may wait for another.
  for (const std::shared_ptr<Stream> &stream : own)
    stream->isDiscarded = true;
  for (const std::shared_ptr<Stream> &stream : own)
    destroy(*stream);
}

void synchronizeStreams(std::optional<int> device) {
  std::exception_ptr first;
  for (const std::shared_ptr<Stream> &stream : streams().all()) {
    if (device && stream->device != device)
      continue;
    stream->queue->drain(Clock::time_point::max());
    if (std::exception_ptr failure = stream->takeFailure(); !first)
      first = failure;
  }
  if (first)
    std::rethrow_exception(first);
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

bool mc2_acl_is_dropped() {
  return running->isDiscarded ||
         (running->stopsOnFailure && running->hasFailed);
}

aclError aclrtCreateStream(aclrtStream *stream) {
  return guardAcl(__func__, [&] {
    required(stream, "stream");
    *stream = createStream();
  });
}

aclError aclrtCreateStreamWithConfig(aclrtStream *stream, uint32_t, uint32_t) {
  return aclrtCreateStream(stream);
}

aclError aclrtDestroyStream(aclrtStream stream) {
  return guardAcl(__func__,
                  [&] { destroy(*findStream(required(stream, "stream"))); });
}

aclError aclrtDestroyStreamForce(aclrtStream stream) {
  return guardAcl(__func__, [&] {
    std::shared_ptr<Stream> found = findStream(required(stream, "stream"));
    found->isDiscarded = true;
    destroy(*found);
  });
}

aclError aclrtCtxGetCurrentDefaultStream(aclrtStream *stream) {
  return guardAcl(__func__, [&] {
    *required(stream, "stream") = findStream(nullptr)->handle;
  });
}

aclError aclrtSetStreamFailureMode(aclrtStream stream, uint64_t mode) {
  return guardAcl(__func__, [&] {
    if (mode > ACL_STOP_ON_FAILURE)
      throw Failure(ACL_ERROR_RT_PARAM_INVALID,
                    "the mode is {}, but must be 0 or 1", mode);
    findStream(stream)->stopsOnFailure = mode == ACL_STOP_ON_FAILURE;
  });
}

aclError aclrtSynchronizeStreamWithTimeout(aclrtStream stream,
                                           int32_t milliseconds) {
  return guardAcl(__func__, [&] {
    if (milliseconds < -1)
      throw Failure(ACL_ERROR_RT_PARAM_INVALID,
                    "the timeout is {} ms, but must be -1 or more",
                    milliseconds);
    std::shared_ptr<Stream> found = findUncaptured(stream);
    if (!found->queue->drain(milliseconds == -1
                                 ? Clock::time_point::max()
                                 : Clock::now() +
                                       std::chrono::milliseconds(milliseconds)))
      throw Failure(ACL_ERROR_RT_STREAM_SYNC_TIMEOUT,
                    "the stream is still busy after {} ms", milliseconds);
    if (std::exception_ptr failure = found->takeFailure())
      std::rethrow_exception(failure);
  });
}

aclError aclrtSynchronizeStream(aclrtStream stream) {
  return aclrtSynchronizeStreamWithTimeout(stream, -1);
}

aclError aclrtStreamQuery(aclrtStream stream, aclrtStreamStatus *status) {
  return guardAcl(__func__, [&] {
    *required(status, "status") = findStream(stream)->queue->drain(Clock::now())
                                      ? ACL_STREAM_STATUS_COMPLETE
                                      : ACL_STREAM_STATUS_NOT_READY;
  });
}
