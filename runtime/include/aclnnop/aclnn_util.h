// The headers of CANN's own operators include this.
#ifndef MC2_ACLNN_UTIL_H
#define MC2_ACLNN_UTIL_H

#define ACLNN_API __attribute__((visibility("default")))

#endif // MC2_ACLNN_UTIL_H
