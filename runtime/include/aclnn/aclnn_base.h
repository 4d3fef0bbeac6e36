// What all of CANN's operators need. See docs/guide/aclnn.md.
#ifndef MC2_ACLNN_BASE_H
#define MC2_ACLNN_BASE_H

#include "acl/acl.h"
#include "aclnn/acl_meta.h"

#ifdef __cplusplus
extern "C" {
#endif

/// Neither is needed. The first does what aclInit does.
ACL_FUNC_VISIBILITY aclnnStatus aclnnInit(const char *path);
ACL_FUNC_VISIBILITY aclnnStatus aclnnFinalize(void);

#ifdef __cplusplus
}
#endif

#endif // MC2_ACLNN_BASE_H
