// Points in a stream that others can wait for.
#include "runtime/compat/acl/Registry.h"
#include "runtime/compat/acl/Stream.h"

using namespace mc2::runtime;

/// An ACL event can be recorded many times. It is null before the first.
using Record = std::shared_ptr<Event>;

static Registry<Record> &events() {
  static auto &all = *new Registry<Record>;
  return all;
}

/// Returns the event's record, after replacing it if `next` is given.
static Record recordOf(aclrtEvent event,
                       const std::optional<Record> &next = std::nullopt) {
  auto lock = lockProcessTables();
  std::shared_ptr<Record> record = events().find(required(event, "event"));
  if (!record)
    throw Failure(ACL_ERROR_RT_INVALID_HANDLE, "the event {}",
                  events().explainAbsence(event));
  return *record = next.value_or(*record);
}

static bool hasArrived(const Record &record) {
  return record && record->isReached();
}

aclError aclrtCreateEvent(aclrtEvent *event) {
  return guardAcl(__func__, [&] {
    required(event, "event");
    *event = events().add(std::make_shared<Record>());
  });
}

aclError aclrtCreateEventWithFlag(aclrtEvent *event, uint32_t) {
  return aclrtCreateEvent(event);
}
aclError aclrtCreateEventExWithFlag(aclrtEvent *event, uint32_t) {
  return aclrtCreateEvent(event);
}

aclError aclrtDestroyEvent(aclrtEvent event) {
  return guardAcl(__func__, [&] {
    recordOf(event);
    events().remove(event);
  });
}

aclError aclrtRecordEvent(aclrtEvent event, aclrtStream stream) {
  return guardAcl(__func__, [&] {
    std::shared_ptr<Stream> found = findUncaptured(stream);
    recordOf(event, found->queue->record());
  });
}

aclError aclrtResetEvent(aclrtEvent event, aclrtStream stream) {
  return guardAcl(__func__, [&] {
    findUncaptured(stream);
    recordOf(event, Record());
  });
}

aclError aclrtQueryEventStatus(aclrtEvent event,
                               aclrtEventRecordedStatus *status) {
  return guardAcl(__func__, [&] {
    *required(status, "status") = hasArrived(recordOf(event))
                                      ? ACL_EVENT_RECORDED_STATUS_COMPLETE
                                      : ACL_EVENT_RECORDED_STATUS_NOT_READY;
  });
}

aclError aclrtSynchronizeEvent(aclrtEvent event) {
  return guardAcl(__func__, [&] {
    if (Record record = recordOf(event))
      record->wait();
  });
}

aclError aclrtStreamWaitEvent(aclrtStream stream, aclrtEvent event) {
  return guardAcl(__func__, [&] {
    std::shared_ptr<Stream> found = findUncaptured(stream);
    if (Record record = recordOf(event))
      found->launch([record] { record->wait(); });
  });
}

aclError aclrtEventElapsedTime(float *milliseconds, aclrtEvent start,
                               aclrtEvent end) {
  return guardAcl(__func__, [&] {
    Record first = recordOf(start), second = recordOf(end);
    if (!hasArrived(first) || !hasArrived(second))
      throw Failure(ACL_ERROR_RT_EVENT_TIMESTAMP_INVALID,
                    "no stream has reached the {} event",
                    hasArrived(first) ? "end" : "start");
    *required(milliseconds, "milliseconds") =
        static_cast<float>(1e3 * inSeconds(second->since(*first)));
  });
}
