// What libhccl and libopapi use of libascendcl beyond its public headers.
#ifndef MC2_RUNTIME_COMPAT_ACL_BRIDGE_H
#define MC2_RUNTIME_COMPAT_ACL_BRIDGE_H

#include "acl/acl.h"

#include <functional>

namespace mc2::runtime {

/// Puts some work on a stream, and returns 0 or has reported why not.
using Launcher = std::function<int(aclrtStream)>;

} // namespace mc2::runtime

extern "C" {

/// Puts `run(closure)` on the stream. It returns its error, described by
/// mc2_acl_report. If this fails, it is never called.
ACL_FUNC_VISIBILITY aclError mc2_acl_launch(aclrtStream stream,
                                            aclError (*run)(void *),
                                            void *closure);

/// Within `run`: whether the stream wants the task dropped.
ACL_FUNC_VISIBILITY bool mc2_acl_is_dropped();

/// Returns whether the stream is being captured, and has then kept `launch`.
/// If there is no such stream, launching on it will say so.
ACL_FUNC_VISIBILITY bool mc2_acl_capture(aclrtStream stream,
                                         const mc2::runtime::Launcher &launch);

/// The deterministic level of the calling thread's context, or of the process.
ACL_FUNC_VISIBILITY aclError mc2_acl_get_level(int32_t *level);

/// The calling thread's device, or -1.
ACL_FUNC_VISIBILITY int32_t mc2_acl_get_device();

/// Keeps `message` for aclGetRecentErrMsg. Programs for CANN print only codes,
/// so it is also logged, unless `function` is null.
ACL_FUNC_VISIBILITY void mc2_acl_report(const char *function,
                                        const char *message);
}

#endif // MC2_RUNTIME_COMPAT_ACL_BRIDGE_H
