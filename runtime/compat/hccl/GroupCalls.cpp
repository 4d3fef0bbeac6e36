// Collectives never hold up the caller, so a group need not put them off. Sends
// could wait for each other on their stream, and start-up for the other ranks.
#include "runtime/compat/hccl/GroupCalls.h"

#include <future>
#include <map>
#include <set>
#include <utility>

using namespace mc2::runtime;

namespace {

struct Batch {
  Messages messages;
  std::set<aclrtStream> streams;
};

struct Group {
  int depth = 0;
  std::vector<std::future<void>> joins;
  /// All ranks launch these in the order of the names.
  std::map<std::pair<std::string, std::shared_ptr<Comm>>, Batch> batches;
  std::vector<std::shared_ptr<Comm>> closing;
};

} // namespace

static thread_local Group group;

static void requireAcl(aclError code) {
  if (code != ACL_SUCCESS)
    throw Failure(HCCL_E_PARA, "{}", aclGetRecentErrMsg());
}

static void launchNow(const char *function, const std::shared_ptr<Comm> &comm,
                      aclrtStream stream, Messages messages) {
  comm->launch(function, stream,
               [messages = std::move(messages)](mc2_comm *handle) {
                 const auto &[sends, receives] = messages;
                 return mc2_send_receive(
                     handle, sends.data(), static_cast<int32_t>(sends.size()),
                     receives.data(), static_cast<int32_t>(receives.size()));
               });
}

void mc2::runtime::launchMessages(const char *function,
                                  const std::shared_ptr<Comm> &comm,
                                  aclrtStream stream, Messages messages) {
  if (group.depth == 0)
    return launchNow(function, comm, stream, std::move(messages));
  // The thread may have another device by the end.
  if (!stream)
    requireAcl(aclrtCtxGetCurrentDefaultStream(&stream));
  Batch &batch = group.batches[{comm->name(), comm}];
  batch.streams.insert(stream);
  std::ranges::copy(messages.sends, std::back_inserter(batch.messages.sends));
  std::ranges::copy(messages.receives,
                    std::back_inserter(batch.messages.receives));
}

void mc2::runtime::joinRanks(std::function<void()> join) {
  if (group.depth == 0)
    return join();
  group.joins.push_back(std::async(std::launch::async, std::move(join)));
}

void mc2::runtime::closeAfterGroup(const std::shared_ptr<Comm> &comm) {
  if (group.depth == 0)
    return comm->close();
  group.closing.push_back(comm);
}

static void order(aclrtStream earlier, aclrtStream later) {
  if (earlier == later)
    return;
  aclrtEvent event = nullptr;
  requireAcl(aclrtCreateEvent(&event));
  std::unique_ptr<void, decltype(&aclrtDestroyEvent)> owner(event,
                                                            aclrtDestroyEvent);
  requireAcl(aclrtRecordEvent(event, earlier));
  requireAcl(aclrtStreamWaitEvent(later, event));
}

/// One stream makes the call, and the others meet it before and after.
static void launchBatch(const std::shared_ptr<Comm> &comm, Batch &batch) {
  aclrtStream first = *batch.streams.begin();
  try {
    for (aclrtStream other : batch.streams)
      order(other, first);
    launchNow("HcclGroupEnd", comm, first, std::move(batch.messages));
  } catch (const Failure &failure) {
    comm->abortInTurn(failure.what());
    throw;
  }
  for (aclrtStream other : batch.streams)
    order(first, other);
}

HcclResult HcclGroupStart() {
  ++group.depth;
  return HCCL_SUCCESS;
}

HcclResult HcclGroupEnd() {
  if (group.depth == 0) {
    mc2_acl_report(__func__, "this thread has not called HcclGroupStart");
    return HCCL_E_NOT_SUPPORT;
  }
  if (--group.depth != 0)
    return HCCL_SUCCESS;
  // One failure must not keep the rest from the ranks that wait for it.
  HcclResult first = HCCL_SUCCESS;
  auto attempt = [&](auto step) {
    HcclResult result = guardHccl("HcclGroupEnd", step);
    first = first == HCCL_SUCCESS ? result : first;
  };
  Group ended = std::exchange(group, {});
  for (std::future<void> &join : ended.joins)
    attempt([&] { join.get(); });
  for (auto &entry : ended.batches)
    attempt([&] { launchBatch(entry.first.second, entry.second); });
  for (const std::shared_ptr<Comm> &comm : ended.closing)
    attempt([&] { comm->close(); });
  return first;
}

HcclResult HcclGroupStatusGet(bool *isGroupEnabled) {
  return guardHccl(__func__, [&] {
    *required(isGroupEnabled, "isGroupEnabled", HCCL_E_PTR) = group.depth != 0;
  });
}
