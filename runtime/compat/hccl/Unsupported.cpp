// Functions that programs link, but that only a device gives a meaning.
#include "hccl/hccl.h"
#include "runtime/compat/acl/Bridge.h"

static HcclResult refuse(const char *function) {
  mc2_acl_report(function, "this needs an Ascend device, and is not supported");
  return HCCL_E_NOT_SUPPORT;
}

HcclResult HcclCommSuspend(HcclComm) { return refuse(__func__); }
HcclResult HcclCommResume(HcclComm) { return refuse(__func__); }
HcclResult HcclCommWorkingDevNicSet(HcclComm, uint32_t *, bool *, uint32_t) {
  return refuse(__func__);
}
HcclResult HcclCommSetMemoryRange(HcclComm, void *, size_t, size_t, uint64_t) {
  return refuse(__func__);
}
HcclResult HcclCommUnsetMemoryRange(HcclComm, void *) {
  return refuse(__func__);
}
HcclResult HcclCommActivateCommMemory(HcclComm, void *, size_t, size_t,
                                      aclrtDrvMemHandle, uint64_t) {
  return refuse(__func__);
}
HcclResult HcclCommDeactivateCommMemory(HcclComm, void *) {
  return refuse(__func__);
}
HcclResult HcclCommSymWinRegister(HcclComm, void *, uint64_t,
                                  HcclCommSymWindow *, uint32_t) {
  return refuse(__func__);
}
HcclResult HcclCommSymWinDeregister(HcclCommSymWindow) {
  return refuse(__func__);
}
HcclResult HcclCommSymWinGet(HcclComm, void *, size_t, HcclCommSymWindow *,
                             size_t *) {
  return refuse(__func__);
}
