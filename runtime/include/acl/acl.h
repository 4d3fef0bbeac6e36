// What programs for HCCL and aclnn need of CANN's ACL. Link with -lascendcl.
#ifndef MC2_ACL_H
#define MC2_ACL_H

#include "acl/acl_rt.h"

#ifdef __cplusplus
extern "C" {
#endif

/// Checks the settings of the process. The file is not read.
ACL_FUNC_VISIBILITY aclError aclInit(const char *configPath);
/// Waits for all streams.
ACL_FUNC_VISIBILITY aclError aclFinalize(void);

/// Describes the calling thread's latest failure in ACL or HCCL; null if none.
ACL_FUNC_VISIBILITY const char *aclGetRecentErrMsg(void);

#ifdef __cplusplus
}
#endif

#endif // MC2_ACL_H
