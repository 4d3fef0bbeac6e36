// Functions that programs link, but that only a device gives a meaning.
#include "acl/acl_prof.h"
#include "runtime/compat/acl/Bridge.h"

static aclError refuseMapping(const char *function) {
  mc2_acl_report(function, "a device's virtual memory is not supported; use "
                           "aclrtMalloc");
  return ACL_ERROR_RT_FEATURE_NOT_SUPPORT;
}

aclError aclrtMemGetAllocationGranularity(aclrtPhysicalMemProp *,
                                          aclrtMemGranularityOptions,
                                          size_t *) {
  return refuseMapping(__func__);
}
aclError aclrtMallocPhysical(aclrtDrvMemHandle *, size_t,
                             const aclrtPhysicalMemProp *, uint64_t) {
  return refuseMapping(__func__);
}
aclError aclrtFreePhysical(aclrtDrvMemHandle) {
  return refuseMapping(__func__);
}
aclError aclrtReserveMemAddress(void **, size_t, size_t, void *, uint64_t) {
  return refuseMapping(__func__);
}
aclError aclrtReleaseMemAddress(void *) { return refuseMapping(__func__); }
aclError aclrtMapMem(void *, size_t, size_t, aclrtDrvMemHandle, uint64_t) {
  return refuseMapping(__func__);
}
aclError aclrtUnmapMem(void *) { return refuseMapping(__func__); }

static aclError refuseProfiling(const char *function) {
  mc2_acl_report(function, "a device's profiler is not supported; MC2_TRACE "
                           "writes a timeline");
  return ACL_ERROR_FEATURE_UNSUPPORTED;
}

aclError aclprofInit(const char *, size_t) { return refuseProfiling(__func__); }
aclError aclprofFinalize() { return refuseProfiling(__func__); }
aclprofConfig *aclprofCreateConfig(uint32_t *, uint32_t, aclprofAicoreMetrics,
                                   const aclprofAicoreEvents *, uint64_t) {
  refuseProfiling(__func__);
  return nullptr;
}
aclError aclprofDestroyConfig(const aclprofConfig *) {
  return refuseProfiling(__func__);
}
aclError aclprofStart(const aclprofConfig *) {
  return refuseProfiling(__func__);
}
aclError aclprofStop(const aclprofConfig *) {
  return refuseProfiling(__func__);
}
