// CANN's profiler, so that programs that can use it link. It measures a device,
// so each function fails with ACL_ERROR_FEATURE_UNSUPPORTED, or gives null.
#ifndef MC2_ACL_PROF_H
#define MC2_ACL_PROF_H

#include "acl/acl_base.h"

#ifdef __cplusplus
extern "C" {
#endif

#define ACL_PROF_ACL_API 0x1ULL
#define ACL_PROF_TASK_TIME 0x2ULL
#define ACL_PROF_AICORE_METRICS 0x4ULL
#define ACL_PROF_AICPU 0x8ULL
#define ACL_PROF_L2CACHE 0x10ULL
#define ACL_PROF_HCCL_TRACE 0x20ULL
#define ACL_PROF_TRAINING_TRACE 0x40ULL
#define ACL_PROF_MSPROFTX 0x80ULL
#define ACL_PROF_RUNTIME_API 0x100ULL

typedef enum {
  ACL_AICORE_ARITHMETIC_UTILIZATION,
  ACL_AICORE_PIPE_UTILIZATION,
  ACL_AICORE_MEMORY_BANDWIDTH,
  ACL_AICORE_L0B_AND_WIDTH,
  ACL_AICORE_RESOURCE_CONFLICT_RATIO,
  ACL_AICORE_MEMORY_UB,
  ACL_AICORE_L2_CACHE,
  ACL_AICORE_PIPE_EXECUTE_UTILIZATION,
  ACL_AICORE_MEMORY_ACCESS,
  ACL_AICORE_NONE = 0xFF,
} aclprofAicoreMetrics;

typedef struct aclprofConfig aclprofConfig;
typedef struct aclprofAicoreEvents aclprofAicoreEvents;

ACL_FUNC_VISIBILITY aclError aclprofInit(const char *path, size_t length);
ACL_FUNC_VISIBILITY aclError aclprofFinalize(void);
ACL_FUNC_VISIBILITY aclprofConfig *
aclprofCreateConfig(uint32_t *devices, uint32_t count,
                    aclprofAicoreMetrics metrics,
                    const aclprofAicoreEvents *events, uint64_t kinds);
ACL_FUNC_VISIBILITY aclError aclprofDestroyConfig(const aclprofConfig *config);
ACL_FUNC_VISIBILITY aclError aclprofStart(const aclprofConfig *config);
ACL_FUNC_VISIBILITY aclError aclprofStop(const aclprofConfig *config);

#ifdef __cplusplus
}
#endif

#endif // MC2_ACL_PROF_H
