// What a thread puts off between HcclGroupStart and HcclGroupEnd.
#ifndef MC2_RUNTIME_COMPAT_HCCL_GROUPCALLS_H
#define MC2_RUNTIME_COMPAT_HCCL_GROUPCALLS_H

#include "runtime/compat/hccl/Comm.h"

namespace mc2::runtime {

struct Messages {
  std::vector<mc2_message> sends, receives;
};

/// In a group, all of a communicator's messages become one call.
void launchMessages(const char *function, const std::shared_ptr<Comm> &comm,
                    aclrtStream stream, Messages messages);

/// In a group, `join` runs on a thread of its own, so that one thread can start
/// several ranks.
void joinRanks(std::function<void()> join);

/// In a group, this waits for its end.
void closeAfterGroup(const std::shared_ptr<Comm> &comm);

} // namespace mc2::runtime

#endif // MC2_RUNTIME_COMPAT_HCCL_GROUPCALLS_H
