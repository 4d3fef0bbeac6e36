// What libopapi uses of libhccl beyond its public headers.
#ifndef MC2_RUNTIME_COMPAT_HCCL_BRIDGE_H
#define MC2_RUNTIME_COMPAT_HCCL_BRIDGE_H

#include "hccl/hccl.h"
#include "mc2/runtime.h"

#include <functional>
#include <span>
#include <string>

namespace mc2::runtime {

struct Outcome {
  mc2_status status = MC2_OK;
  std::string message;
};

using Work = std::function<Outcome()>;

} // namespace mc2::runtime

/// Puts `work` on the stream, in order with the other calls on each of `comms`,
/// of which there may be none. `function` must stay valid.
extern "C" MC2_HCCL_API HcclResult mc2_hccl_launch(
    const char *function, aclrtStream stream, std::span<const HcclComm> comms,
    const mc2::runtime::Work &work);

#endif // MC2_RUNTIME_COMPAT_HCCL_BRIDGE_H
