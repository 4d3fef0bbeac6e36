#include "runtime/compat/hccl/Comm.h"

#include <algorithm>
#include <utility>

namespace mc2::runtime {

static HcclResult toResult(mc2_status status) {
  switch (status) {
  case MC2_OK:
    return HCCL_SUCCESS;
  case MC2_INVALID_ARGUMENT:
  case MC2_ABORTED:
    return HCCL_E_PARA;
  case MC2_OUT_OF_MEMORY:
    return HCCL_E_OOM;
  case MC2_TIMEOUT:
    return HCCL_E_TIMEOUT;
  case MC2_PEER_FAILED:
    return HCCL_E_REMOTE;
  case MC2_SYSTEM_ERROR:
    return HCCL_E_SYSCALL;
  case MC2_NOT_SUPPORTED:
    return HCCL_E_NOT_SUPPORT;
  case MC2_LINK_FAILED:
    return HCCL_E_NETWORK;
  }
  return HCCL_E_INTERNAL;
}

void check(mc2_status status) {
  if (status != MC2_OK)
    throw Failure(toResult(status), "{}", mc2_last_error());
}

struct Comm::Task {
  static aclError run(void *closure) noexcept {
    std::unique_ptr<Task> task(static_cast<Task *>(closure));
    auto [status, message] = task->runInTurn();
    if (status == MC2_OK)
      return ACL_SUCCESS;
    mc2_acl_report(task->function, message.c_str());
    for (const auto &[comm, turn] : task->turns) {
      std::scoped_lock lock(comm->mutex);
      if (!comm->failure)
        comm->failure = Failure::logged(toResult(status), message.c_str());
    }
    return status == MC2_TIMEOUT            ? ACL_ERROR_RT_TASK_TIMEOUT
           : status == MC2_INVALID_ARGUMENT ? ACL_ERROR_RT_PARAM_INVALID
           : status == MC2_OUT_OF_MEMORY    ? ACL_ERROR_RT_MEMORY_ALLOCATION
                                            : ACL_ERROR_RT_INTERNAL_ERROR;
  }

  Outcome runInTurn() const {
    for (const auto &[comm, turn] : turns) {
      comm->awaitTurn(turn);
      // A change of level applies to later launches, not to those that wait.
      mc2_comm_set_deterministic_level(comm->handle, level);
    }
    Outcome outcome =
        mc2_acl_is_dropped()
            ? Outcome{MC2_ABORTED, "the call was dropped: its stream has "
                                   "failed, or is being destroyed"}
            : work();
    for (const auto &[comm, turn] : turns) {
      // The work may have failed before the ranks of this one knew of it.
      if (outcome.status != MC2_OK)
        mc2_comm_abort(comm->handle, outcome.message.c_str());
      mc2_comm_set_deterministic_level(comm->handle, -1);
      comm->endTurn();
    }
    return outcome;
  }

  const char *function;
  Work work;
  int32_t level;
  std::vector<std::pair<std::shared_ptr<Comm>, uint64_t>> turns;
};

void Comm::awaitTurn(uint64_t turn) {
  std::unique_lock lock(mutex);
  turnEnded.wait(lock, [&] { return turnsEnded == turn; });
}

void Comm::endTurn() {
  std::scoped_lock lock(mutex);
  ++turnsEnded;
  turnEnded.notify_all();
  if (pendingAbort && pendingAbort->first == turnsEnded)
    mc2_comm_abort(handle, pendingAbort->second.c_str());
}

void Comm::launch(const char *function, aclrtStream stream,
                  const std::vector<std::shared_ptr<Comm>> &comms,
                  const Work &work) {
  int32_t level = 0;
  if (mc2_acl_get_level(&level) != ACL_SUCCESS)
    throw Failure(HCCL_E_PARA, "{}", aclGetRecentErrMsg());
  level = std::max(level, leastLevel());
  // Each replay of a graph takes new turns.
  auto enqueue = [=](aclrtStream target) {
    auto task = std::make_unique<Task>(Task{function, work, level});
    // With all locks held, no two tasks can get their turns crosswise.
    std::vector<std::shared_ptr<Comm>> ordered = comms;
    std::ranges::sort(ordered);
    ordered.erase(std::ranges::unique(ordered).begin(), ordered.end());
    std::vector<std::unique_lock<std::mutex>> locks;
    for (const std::shared_ptr<Comm> &comm : ordered) {
      locks.emplace_back(comm->mutex);
      if (comm->failure)
        throw Failure(*comm->failure);
      if (!comm->handle)
        throw Failure(HCCL_E_PARA, "the communicator has been destroyed");
      task->turns.emplace_back(comm, comm->turnsGiven);
    }
    if (mc2_acl_launch(target, Task::run, task.get()) != ACL_SUCCESS)
      throw Failure(HCCL_E_PARA, "{}", aclGetRecentErrMsg());
    std::ignore = task.release();
    for (const std::shared_ptr<Comm> &comm : ordered)
      ++comm->turnsGiven;
  };
  if (!mc2_acl_capture(stream, [=](aclrtStream target) {
        return guardHccl(function, [&] { enqueue(target); });
      }))
    enqueue(stream);
}

void Comm::launch(const char *function, aclrtStream stream, Call call) {
  launch(function, stream, {shared_from_this()},
         [this, call = std::move(call)] {
           mc2_status status = call(handle);
           return Outcome{status, status == MC2_OK ? "" : mc2_last_error()};
         });
}

mc2_status Comm::runNow(const Call &call) {
  std::unique_lock lock(mutex);
  uint64_t turn = turnsGiven++;
  lock.unlock();
  awaitTurn(turn);
  mc2_status status = call(handle);
  endTurn();
  return status;
}

void Comm::close() {
  runNow([](mc2_comm *) { return MC2_OK; });
  std::unique_lock lock(mutex);
  mc2_comm *closing = std::exchange(handle, nullptr);
  lock.unlock();
  mc2_comm_destroy(closing);
}

mc2_status Comm::status() {
  std::scoped_lock lock(mutex);
  return mc2_comm_check(handle);
}

void Comm::abortInTurn(const std::string &reason) {
  std::scoped_lock lock(mutex);
  if (turnsEnded == turnsGiven)
    mc2_comm_abort(handle, reason.c_str());
  else if (!pendingAbort)
    pendingAbort = {turnsGiven, reason};
}

} // namespace mc2::runtime

using namespace mc2::runtime;

HcclResult mc2_hccl_launch(const char *function, aclrtStream stream,
                           std::span<const HcclComm> comms, const Work &work) {
  return guardHccl(function, [&] {
    std::vector<std::shared_ptr<Comm>> found;
    try {
      for (HcclComm each : comms)
        found.push_back(Comm::find(each));
      Comm::launch(function, stream, found, work);
    } catch (const std::exception &error) {
      // The other ranks would wait for this call.
      for (const std::shared_ptr<Comm> &comm : found)
        comm->abortInTurn(fmt::format("{}: {}", function, error.what()));
      throw;
    }
  });
}
