// The operators that only wait for the other ranks.
#include "runtime/compat/operators/Kernels.h"
#include "runtime/compat/operators/Operators.h"
#include "runtime/compat/operators/Routing.h"

#include <future>

namespace mc2::cann {

using namespace runtime;

/// The communicator's own timeout holds as well.
static void waitAtMost(Group group, std::chrono::microseconds limit) {
  std::promise<void> passed;
  auto watch =
      std::async(std::launch::async, [&, signal = passed.get_future()] {
        if (signal.wait_for(limit) == std::future_status::timeout)
          mc2_comm_abort(
              group.comm,
              fmt::format("not all ranks reached the barrier within its {} us",
                          limit.count())
                  .c_str());
      });
  mc2_status status = mc2_barrier(group.comm);
  passed.set_value();
  watch.get();
  check(status);
}

Task distributeBarrier(Call &call) {
  Group group = call.group("group", "worldSize");
  Tensor limit =
      call.has("timeOut") ? call.atLeast("timeOut", {ACL_INT32}, 1) : Tensor();
  Tensor elasticInfo = call.has("elasticInfo")
                           ? call.atLeast("elasticInfo", {ACL_INT32}, 2)
                           : Tensor();
  return [=] {
    requireAllRanks(elasticInfo, group);
    if (int64_t microseconds = limit ? limit.integers().front() : 0;
        microseconds > 0)
      return waitAtMost(group, std::chrono::microseconds(microseconds));
    check(mc2_barrier(group.comm));
  };
}

// No call leaves anything in a communicator's buffers, so none need clearing.
Task moeDistributeBufferReset(Call &call) {
  Group group = call.group("groupEp", "epWorldSize");
  Tensor isPresent = call.tensor("elasticInfo", {ACL_INT32}, {group.size});
  bool waits = call.flag("needSync");
  return [=] {
    if (auto absent = std::ranges::count(isPresent.integers(), 0); absent != 0)
      fail(MC2_NOT_SUPPORTED,
           "the elastic info says that {} ranks have left, but mc2 needs all; "
           "make a new group of the others",
           absent);
    if (waits)
      check(mc2_barrier(group.comm));
  };
}

} // namespace mc2::cann
