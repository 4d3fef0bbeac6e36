// What libhccl uses of libascendcl beyond its public headers.
#ifndef MC2_RUNTIME_COMPAT_ACL_BRIDGE_H
#define MC2_RUNTIME_COMPAT_ACL_BRIDGE_H

#include "acl/acl.h"

extern "C" {

/// Puts `run(closure)` on the stream. It returns its error, described by
/// mc2_acl_report. If this fails, it is never called.
ACL_FUNC_VISIBILITY aclError mc2_acl_launch(aclrtStream stream,
                                            aclError (*run)(void *),
                                            void *closure);

/// Keeps `message` for aclGetRecentErrMsg. Programs for CANN print only codes,
/// so it is also logged, unless `function` is null.
ACL_FUNC_VISIBILITY void mc2_acl_report(const char *function,
                                        const char *message);
}

#endif // MC2_RUNTIME_COMPAT_ACL_BRIDGE_H
