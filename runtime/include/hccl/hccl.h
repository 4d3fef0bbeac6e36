// HCCL's collectives, on host memory. Link with -lhccl -lascendcl.
//
// Each puts a task on `stream` and returns; arrays of counts are copied first.
// The task is the function of mc2/runtime.h with the like name, and its failure
// comes from aclrtSynchronizeStream. See docs/guide/hccl.md.
#ifndef MC2_HCCL_H
#define MC2_HCCL_H

#include "hccl/hccl_comm.h"

#ifdef __cplusplus
extern "C" {
#endif

MC2_HCCL_API HcclResult HcclBroadcast(void *buf, uint64_t count,
                                      HcclDataType dataType, uint32_t root,
                                      HcclComm comm, aclrtStream stream);

MC2_HCCL_API HcclResult HcclAllReduce(void *sendBuf, void *recvBuf,
                                      uint64_t count, HcclDataType dataType,
                                      HcclReduceOp op, HcclComm comm,
                                      aclrtStream stream);
MC2_HCCL_API HcclResult HcclReduce(void *sendBuf, void *recvBuf, uint64_t count,
                                   HcclDataType dataType, HcclReduceOp op,
                                   uint32_t root, HcclComm comm,
                                   aclrtStream stream);
MC2_HCCL_API HcclResult HcclReduceScatter(void *sendBuf, void *recvBuf,
                                          uint64_t recvCount,
                                          HcclDataType dataType,
                                          HcclReduceOp op, HcclComm comm,
                                          aclrtStream stream);
/// Counts and displacements, here and below, are arrays of uint64_t.
MC2_HCCL_API HcclResult HcclReduceScatterV(
    void *sendBuf, const void *sendCounts, const void *sendDispls,
    void *recvBuf, uint64_t recvCount, HcclDataType dataType, HcclReduceOp op,
    HcclComm comm, aclrtStream stream);

MC2_HCCL_API HcclResult HcclAllGather(void *sendBuf, void *recvBuf,
                                      uint64_t sendCount, HcclDataType dataType,
                                      HcclComm comm, aclrtStream stream);
MC2_HCCL_API HcclResult HcclAllGatherV(void *sendBuf, uint64_t sendCount,
                                       void *recvBuf, const void *recvCounts,
                                       const void *recvDispls,
                                       HcclDataType dataType, HcclComm comm,
                                       aclrtStream stream);

MC2_HCCL_API HcclResult HcclScatter(void *sendBuf, void *recvBuf,
                                    uint64_t recvCount, HcclDataType dataType,
                                    uint32_t root, HcclComm comm,
                                    aclrtStream stream);

/// In these three, both types must be the same, and `recvBuf` is written.
MC2_HCCL_API HcclResult HcclAlltoAll(const void *sendBuf, uint64_t sendCount,
                                     HcclDataType sendType, const void *recvBuf,
                                     uint64_t recvCount, HcclDataType recvType,
                                     HcclComm comm, aclrtStream stream);
MC2_HCCL_API HcclResult
HcclAlltoAllV(const void *sendBuf, const void *sendCounts, const void *sdispls,
              HcclDataType sendType, const void *recvBuf,
              const void *recvCounts, const void *rdispls,
              HcclDataType recvType, HcclComm comm, aclrtStream stream);
/// Row i, column j of the matrix is the count from rank i to rank j.
MC2_HCCL_API HcclResult HcclAlltoAllVC(const void *sendBuf,
                                       const void *sendCountMatrix,
                                       HcclDataType sendType,
                                       const void *recvBuf,
                                       HcclDataType recvType, HcclComm comm,
                                       aclrtStream stream);

MC2_HCCL_API HcclResult HcclSend(void *sendBuf, uint64_t count,
                                 HcclDataType dataType, uint32_t destRank,
                                 HcclComm comm, aclrtStream stream);
MC2_HCCL_API HcclResult HcclRecv(void *recvBuf, uint64_t count,
                                 HcclDataType dataType, uint32_t srcRank,
                                 HcclComm comm, aclrtStream stream);
MC2_HCCL_API HcclResult HcclBatchSendRecv(HcclSendRecvItem *sendRecvInfo,
                                          uint32_t itemNum, HcclComm comm,
                                          aclrtStream stream);

#ifdef __cplusplus
}
#endif

#endif // MC2_HCCL_H
