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

/// Gives HCCL_E_REMOTE if the communicator has failed or a rank has died;
/// aclGetRecentErrMsg then says more.
MC2_HCCL_API HcclResult HcclGetCommAsyncError(HcclComm comm,
                                              HcclResult *asyncError);
MC2_HCCL_API const char *HcclGetErrorString(HcclResult code);

MC2_HCCL_API HcclResult HcclBarrier(HcclComm comm, aclrtStream stream);

#ifdef __cplusplus
}
#endif

#endif // MC2_HCCL_COMM_H
