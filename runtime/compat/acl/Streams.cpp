#include "runtime/compat/acl/Registry.h"
#include "runtime/compat/acl/Stream.h"

#include <unistd.h>

namespace mc2::runtime {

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
  std::exception_ptr first;
  for (const std::shared_ptr<Stream> &stream : streams().all()) {
    if (device && stream->device != device)
      continue;
    stream->queue->drain(Clock::time_point::max());
    if (std::exception_ptr failure = stream->queue->takeFailure(); !first)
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
    findStream(stream)->queue->launch([=] {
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
    findStream(required(stream, "stream"))
        ->queue->drain(Clock::time_point::max());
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
    if (!found->queue->drain(milliseconds == -1
                                 ? Clock::time_point::max()
                                 : Clock::now() +
                                       std::chrono::milliseconds(milliseconds)))
      throw Failure(ACL_ERROR_RT_STREAM_SYNC_TIMEOUT,
                    "the stream is still busy after {} ms", milliseconds);
    if (std::exception_ptr failure = found->queue->takeFailure())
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
