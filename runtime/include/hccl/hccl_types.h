// The types of hccl/hccl.h. Names, numbers and layouts are HCCL's.
#ifndef MC2_HCCL_TYPES_H
#define MC2_HCCL_TYPES_H

#include <stdint.h>

typedef enum {
  HCCL_SUCCESS = 0,
  HCCL_E_PARA = 1,
  HCCL_E_PTR = 2,
  HCCL_E_MEMORY = 3,
  HCCL_E_INTERNAL = 4,
  HCCL_E_NOT_SUPPORT = 5,
  HCCL_E_NOT_FOUND = 6,
  HCCL_E_UNAVAIL = 7,
  HCCL_E_SYSCALL = 8,
  HCCL_E_TIMEOUT = 9,
  HCCL_E_OPEN_FILE_FAILURE = 10,
  HCCL_E_TCP_CONNECT = 11,
  HCCL_E_ROCE_CONNECT = 12,
  HCCL_E_TCP_TRANSFER = 13,
  HCCL_E_ROCE_TRANSFER = 14,
  HCCL_E_RUNTIME = 15,
  HCCL_E_DRV = 16,
  HCCL_E_PROFILING = 17,
  HCCL_E_CCE = 18,
  HCCL_E_NETWORK = 19,
  HCCL_E_AGAIN = 20,
  HCCL_E_REMOTE = 21,
  HCCL_E_SUSPENDING = 22,
  HCCL_E_OPRETRY_FAIL = 23,
  HCCL_E_OOM = 24,
  HCCL_E_IN_STATUS = 1041,
  HCCL_E_RESERVED = 1042,
} HcclResult;

/// Also an mc2_comm, for mc2's own calls. Those go on no stream, so synchronise
/// before them.
typedef void *HcclComm;
typedef void *HcclCommSymWindow;

typedef enum { HCCL_DETERMINISTIC = 0, HCCL_CONFIG_RESERVED = 1 } HcclConfig;

typedef union HcclConfigValue {
  int32_t value;
} HcclConfigValue;

typedef enum {
  HCCL_REDUCE_SUM = 0,
  HCCL_REDUCE_PROD = 1,
  HCCL_REDUCE_MAX = 2,
  HCCL_REDUCE_MIN = 3,
  HCCL_REDUCE_RESERVED = 255,
} HcclReduceOp;

typedef enum {
  HCCL_DATA_TYPE_INT8 = 0,
  HCCL_DATA_TYPE_INT16 = 1,
  HCCL_DATA_TYPE_INT32 = 2,
  HCCL_DATA_TYPE_FP16 = 3,
  HCCL_DATA_TYPE_FP32 = 4,
  HCCL_DATA_TYPE_INT64 = 5,
  HCCL_DATA_TYPE_UINT64 = 6,
  HCCL_DATA_TYPE_UINT8 = 7,
  HCCL_DATA_TYPE_UINT16 = 8,
  HCCL_DATA_TYPE_UINT32 = 9,
  HCCL_DATA_TYPE_FP64 = 10,
  HCCL_DATA_TYPE_BFP16 = 11,
  // These can be moved, but not reduced.
  HCCL_DATA_TYPE_INT128 = 12,
  HCCL_DATA_TYPE_HIF8 = 14,
  HCCL_DATA_TYPE_FP8E4M3 = 15,
  HCCL_DATA_TYPE_FP8E5M2 = 16,
  HCCL_DATA_TYPE_FP8E8M0 = 17,
  HCCL_DATA_TYPE_RESERVED = 255,
} HcclDataType;

typedef enum {
  HCCL_SEND = 0,
  HCCL_RECV = 1,
  HCCL_SEND_RECV_RESERVED = 2
} HcclSendRecvType;

typedef struct HcclSendRecvItemDef {
  HcclSendRecvType sendRecvType;
  void *buf;
  uint64_t count;
  HcclDataType dataType;
  uint32_t remoteRank;
} HcclSendRecvItem;

#define HCCL_ROOT_INFO_BYTES 4108U

typedef struct HcclRootInfoDef {
  char internal[HCCL_ROOT_INFO_BYTES];
} HcclRootInfo;

#define COMM_NAME_MAX_LENGTH 128U
#define UDI_MAX_LENGTH 128U
#define BUFFER_NAME_MAX_LENGTH 128U
#define HCCL_COMM_ALGO_MAX_LENGTH 1600U
#define HCCL_COMM_RETRY_ENABLE_MAX_LENGTH 50U
#define HCCL_COMM_RETRY_PARAMS_MAX_LENGTH 128U

#define HCCL_COMM_CONFIG_INFO_BYTES 24U
#define HCCL_COMM_CONFIG_MAGIC_WORD 0xF0F0F0F0U
#define HCCL_COMM_CONFIG_VERSION 11U

#define HCCL_COMM_DEFAULT_BUFFSIZE 200U
#define HCCL_COMM_DEFAULT_DETERMINISTIC 0U
#define HCCL_COMM_DEFAULT_OP_EXPANSION_MODE 0U
#define HCCL_COMM_BUFFSIZE_CONFIG_NOT_SET 0xFFFFFFFFU
#define HCCL_COMM_DETERMINISTIC_CONFIG_NOT_SET 0xFFFFFFFFU
#define HCCL_COMM_TRAFFIC_CLASS_CONFIG_NOT_SET 0xFFFFFFFFU
#define HCCL_COMM_SERVICE_LEVEL_CONFIG_NOT_SET 0xFFFFFFFFU
#define HCCL_COMM_QOS_CONFIG_NOT_SET 0xFFFFFFFFU
#define HCCL_COMM_EXECTIMEOUT_CONFIG_NOT_SET (-1)

/// Start with HcclCommConfigInit. Fields with a comment beat the setting that
/// it names; the others have no effect.
typedef struct HcclCommConfigDef {
  char reserved[HCCL_COMM_CONFIG_INFO_BYTES];
  uint32_t hcclBufferSize;    ///< HCCL_BUFFSIZE.
  uint32_t hcclDeterministic; ///< HCCL_DETERMINISTIC: false, true, strict.
  char hcclCommName[COMM_NAME_MAX_LENGTH]; ///< For HcclGetCommName.
  char hcclUdi[UDI_MAX_LENGTH];
  /// HCCL_OP_EXPANSION_MODE: from 1, HOST, AI_CPU, AIV, AIV, CCU_MS, CCU_SCHED.
  uint32_t hcclOpExpansionMode;
  uint32_t hcclRdmaTrafficClass;
  uint32_t hcclRdmaServiceLevel;
  uint32_t hcclWorldRankID;
  uint64_t hcclJobID;
  uint8_t aclGraphZeroCopyEnable;
  int32_t hcclExecTimeOut; ///< HCCL_EXEC_TIMEOUT.
  char hcclAlgo[HCCL_COMM_ALGO_MAX_LENGTH];
  char hcclRetryEnable
      [HCCL_COMM_RETRY_ENABLE_MAX_LENGTH]; ///< HCCL_OP_RETRY_ENABLE.
  char hcclRetryParams
      [HCCL_COMM_RETRY_PARAMS_MAX_LENGTH]; ///< HCCL_OP_RETRY_PARAMS.
  char hcclBufferName[BUFFER_NAME_MAX_LENGTH];
  uint32_t hcclQos;
  uint64_t hcclSymWinMaxMemSizePerRank;
  uint32_t hcclChannelSqDepth;
} HcclCommConfig;

typedef enum {
  HCCL_COMM_CONFIG_BUFFER_SIZE,
  HCCL_COMM_CONFIG_DETERMINISTIC,
  HCCL_COMM_CONFIG_COMM_NAME,
  HCCL_COMM_CONFIG_OP_EXPANSION_MODE,
  HCCL_COMM_CONFIG_SUPPORT_INIT_BY_ENV,
  HCCL_COMM_CONFIG_WORLD_RANKID,
  HCCL_COMM_CONFIG_JOBID,
  HCCL_COMM_CONFIG_ACLGRAPH_ZEROCOPY_ENABLE,
  HCCL_COMM_CONFIG_EXEC_TIMEOUT,
  HCCL_COMM_CONFIG_ALGO,
  HCCL_COMM_CONFIG_RETRY,
  HCCL_COMM_CONFIG_BUFFER_NAME,
  HCCL_COMM_CONFIG_RESERVED,
} HcclCommConfigCapability;

#endif // MC2_HCCL_TYPES_H
