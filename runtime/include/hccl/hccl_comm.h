// HCCL's communicators, over those of mc2/runtime.h.
#ifndef MC2_HCCL_COMM_H
#define MC2_HCCL_COMM_H

#include "acl/acl.h"
#include "hccl/hccl_types.h"

#include <string.h>

#ifdef __cplusplus
extern "C" {
#endif

#define MC2_HCCL_API __attribute__((visibility("default")))

/// The start of `reserved`.
typedef struct mc2_hccl_config_header {
  size_t size;
  uint32_t magic, version;
} mc2_hccl_config_header;

static inline void HcclCommConfigInit(HcclCommConfig *config) {
  mc2_hccl_config_header header = {sizeof *config, HCCL_COMM_CONFIG_MAGIC_WORD,
                                   HCCL_COMM_CONFIG_VERSION};
  if (!config)
    return;
  memset(config, 0, sizeof *config);
  memcpy(config->reserved, &header, sizeof header);
  config->hcclBufferSize = HCCL_COMM_BUFFSIZE_CONFIG_NOT_SET;
  config->hcclDeterministic = HCCL_COMM_DETERMINISTIC_CONFIG_NOT_SET;
  config->hcclRdmaTrafficClass = HCCL_COMM_TRAFFIC_CLASS_CONFIG_NOT_SET;
  config->hcclRdmaServiceLevel = HCCL_COMM_SERVICE_LEVEL_CONFIG_NOT_SET;
  config->hcclExecTimeOut = HCCL_COMM_EXECTIMEOUT_CONFIG_NOT_SET;
  config->hcclQos = HCCL_COMM_QOS_CONFIG_NOT_SET;
  config->hcclSymWinMaxMemSizePerRank = 16;
}

MC2_HCCL_API HcclResult HcclGetRootInfo(HcclRootInfo *rootInfo);
MC2_HCCL_API HcclResult HcclCommInitRootInfo(uint32_t nRanks,
                                             const HcclRootInfo *rootInfo,
                                             uint32_t rank, HcclComm *comm);
MC2_HCCL_API HcclResult HcclCommInitRootInfoConfig(uint32_t nRanks,
                                                   const HcclRootInfo *rootInfo,
                                                   uint32_t rank,
                                                   const HcclCommConfig *config,
                                                   HcclComm *comm);

/// `clusterInfo` is the path of a rank table.
MC2_HCCL_API HcclResult HcclCommInitClusterInfo(const char *clusterInfo,
                                                uint32_t rank, HcclComm *comm);
MC2_HCCL_API HcclResult HcclCommInitClusterInfoConfig(const char *clusterInfo,
                                                      uint32_t rank,
                                                      HcclCommConfig *config,
                                                      HcclComm *comm);

/// All ranks, in this process.
MC2_HCCL_API HcclResult HcclCommInitAll(uint32_t ndev, int32_t *devices,
                                        HcclComm *comms);

/// A rank that is not in it need not call; if it does, it passes a null
/// `rankIds` and 0xFFFFFFFF as `subCommId` or `subCommRankId`, and gets null.
MC2_HCCL_API HcclResult HcclCreateSubCommConfig(
    HcclComm *comm, uint32_t rankNum, uint32_t *rankIds, uint64_t subCommId,
    uint32_t subCommRankId, HcclCommConfig *config, HcclComm *subComm);

/// Finishes the calls that are on streams first.
MC2_HCCL_API HcclResult HcclCommDestroy(HcclComm comm);

MC2_HCCL_API HcclResult HcclGetRankId(HcclComm comm, uint32_t *rank);
MC2_HCCL_API HcclResult HcclGetRankSize(HcclComm comm, uint32_t *rankSize);
/// `name` has room for COMM_NAME_MAX_LENGTH bytes.
MC2_HCCL_API HcclResult HcclGetCommName(HcclComm comm, char *name);

/// Among ranks in one process, it finds that of the calling thread's device.
MC2_HCCL_API HcclResult HcclCommGetHandleWithName(const char *name,
                                                  HcclComm *comm);

/// How many of HcclCommConfigCapability the config has fields for: all.
MC2_HCCL_API uint32_t HcclGetCommConfigCapability(void);
/// HCCL_DETERMINISTIC for the process's later calls: 0 false, 1 true, 2 strict.
/// The variable and a communicator's config can only ask for more.
MC2_HCCL_API HcclResult HcclSetConfig(HcclConfig config, HcclConfigValue value);
MC2_HCCL_API HcclResult HcclGetConfig(HcclConfig config,
                                      HcclConfigValue *value);

/// Between these, one thread can start up several ranks, and sends and receives
/// can come in any order. Both take effect at the outermost end.
MC2_HCCL_API HcclResult HcclGroupStart(void);
MC2_HCCL_API HcclResult HcclGroupEnd(void);
MC2_HCCL_API HcclResult HcclGroupStatusGet(bool *isGroupEnabled);

/// Gives HCCL_E_REMOTE if the communicator has failed or a rank has died;
/// aclGetRecentErrMsg then says more.
MC2_HCCL_API HcclResult HcclGetCommAsyncError(HcclComm comm,
                                              HcclResult *asyncError);
MC2_HCCL_API const char *HcclGetErrorString(HcclResult code);

MC2_HCCL_API HcclResult HcclBarrier(HcclComm comm, aclrtStream stream);

// These concern a device's own hardware, and fail with HCCL_E_NOT_SUPPORT.
MC2_HCCL_API HcclResult HcclCommSuspend(HcclComm comm);
MC2_HCCL_API HcclResult HcclCommResume(HcclComm comm);
MC2_HCCL_API HcclResult HcclCommWorkingDevNicSet(HcclComm comm, uint32_t *ranks,
                                                 bool *useBackup,
                                                 uint32_t count);
MC2_HCCL_API HcclResult HcclCommSetMemoryRange(HcclComm comm, void *address,
                                               size_t bytes, size_t alignment,
                                               uint64_t flags);
MC2_HCCL_API HcclResult HcclCommUnsetMemoryRange(HcclComm comm, void *address);
MC2_HCCL_API HcclResult HcclCommActivateCommMemory(HcclComm comm, void *address,
                                                   size_t bytes, size_t offset,
                                                   aclrtDrvMemHandle memory,
                                                   uint64_t flags);
MC2_HCCL_API HcclResult HcclCommDeactivateCommMemory(HcclComm comm,
                                                     void *address);
MC2_HCCL_API HcclResult HcclCommSymWinRegister(HcclComm comm, void *address,
                                               uint64_t bytes,
                                               HcclCommSymWindow *window,
                                               uint32_t flags);
MC2_HCCL_API HcclResult HcclCommSymWinDeregister(HcclCommSymWindow window);
MC2_HCCL_API HcclResult HcclCommSymWinGet(HcclComm comm, void *address,
                                          size_t bytes,
                                          HcclCommSymWindow *window,
                                          size_t *offset);

#ifdef __cplusplus
}
#endif

#endif // MC2_HCCL_COMM_H
