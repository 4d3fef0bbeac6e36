// CANN has the status codes here.
#ifndef MC2_OP_ERRNO_H
#define MC2_OP_ERRNO_H

#include "aclnn/acl_meta.h"

#endif // MC2_OP_ERRNO_H
