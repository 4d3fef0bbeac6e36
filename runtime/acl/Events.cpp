// Points in a stream that others can wait for.
#include "runtime/acl/Registry.h"
#include "runtime/acl/Stream.h"

#include <future>

using namespace mc2::runtime;

namespace {

struct Arrival {
  Clock::time_point time;
  /// Of an earlier task of the stream.
  std::optional<Failure> failure;
};

/// Not valid if the event has not been recorded.
using Record = std::shared_future<Arrival>;

} // namespace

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
  return record.valid() &&
         record.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
}

static void await(const Record &record) {
  if (!record.valid())
    return;
  if (const std::optional<Failure> &failure = record.get().failure)
    throw Failure(*failure);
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
    std::shared_ptr<Stream> found = findStream(stream);
    auto arrival = std::make_shared<std::promise<Arrival>>();
    recordOf(event, arrival->get_future().share());
    found->launch([arrival, &owner = *found] {
      arrival->set_value({Clock::now(), owner.failure(/*clear=*/false)});
    });
  });
}

aclError aclrtResetEvent(aclrtEvent event, aclrtStream stream) {
  return guardAcl(__func__, [&] {
    findStream(stream);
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
  return guardAcl(__func__, [&] { await(recordOf(event)); });
}

aclError aclrtStreamWaitEvent(aclrtStream stream, aclrtEvent event) {
  return guardAcl(__func__, [&] {
    findStream(stream)->launch([record = recordOf(event)] { await(record); });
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
    *required(milliseconds, "milliseconds") = static_cast<float>(
        1e3 * inSeconds(second.get().time - first.get().time));
  });
}
