#include "runtime/compat/hccl/Comm.h"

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
    mc2_status status =
        task->comm->runInTurn(task->turn, [&](mc2_comm *handle) {
          // A change of level applies to later launches, not to those that
          // wait.
          mc2_comm_set_deterministic_level(handle, task->level);
          mc2_status result = task->call(handle);
          mc2_comm_set_deterministic_level(handle, -1);
          return result;
        });
    if (status == MC2_OK)
      return ACL_SUCCESS;
    mc2_acl_report(task->function, mc2_last_error());
    std::scoped_lock lock(task->comm->mutex);
    if (!task->comm->failure)
      task->comm->failure = Failure::logged(toResult(status), mc2_last_error());
    return status == MC2_TIMEOUT            ? ACL_ERROR_RT_TASK_TIMEOUT
           : status == MC2_INVALID_ARGUMENT ? ACL_ERROR_RT_PARAM_INVALID
           : status == MC2_OUT_OF_MEMORY    ? ACL_ERROR_RT_MEMORY_ALLOCATION
                                            : ACL_ERROR_RT_INTERNAL_ERROR;
  }

  const char *function;
  std::shared_ptr<Comm> comm;
  Call call;
  int32_t level;
  uint64_t turn;
};

mc2_status Comm::runInTurn(uint64_t turn, const Call &call) {
  std::unique_lock lock(mutex);
  turnEnded.wait(lock, [&] { return turnsEnded == turn; });
  lock.unlock();
  mc2_status status = call(handle);
  lock.lock();
  ++turnsEnded;
  turnEnded.notify_all();
  if (pendingAbort && pendingAbort->first == turnsEnded)
    mc2_comm_abort(handle, pendingAbort->second.c_str());
  return status;
}

void Comm::launch(const char *function, aclrtStream stream, Call call) {
  auto task = std::make_unique<Task>(
      Task{function, shared_from_this(), std::move(call)});
  check(mc2_get_deterministic_level(&task->level));
  std::scoped_lock lock(mutex);
  if (failure)
    throw Failure(*failure);
  task->turn = turnsGiven;
  if (mc2_acl_launch(stream, Task::run, task.get()) != ACL_SUCCESS)
    throw Failure(HCCL_E_PARA, "{}", aclGetRecentErrMsg());
  std::ignore = task.release();
  ++turnsGiven;
}

mc2_status Comm::runNow(const Call &call) {
  std::unique_lock lock(mutex);
  uint64_t turn = turnsGiven++;
  lock.unlock();
  return runInTurn(turn, call);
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
