// One rank of a layer, written as for CANN. It prints a digest of the result,
// which is the same for any rank table.
//
//   capped_layer RANK_TABLE RANK
#include "aclnn_capped_layer.h"

#include <hccl/hccl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum { tokens = 300, depth = 900, columns = 256 };

static void check(int status) {
  if (status == 0)
    return;
  fprintf(stderr, "status %d: %s\n", status, aclGetRecentErrMsg());
  exit(EXIT_FAILURE);
}

static float *allocate(size_t count) {
  void *memory = NULL;
  check(aclrtMalloc(&memory, count * sizeof(float), ACL_MEM_MALLOC_HUGE_FIRST));
  return memory;
}

static float *makeValues(uint32_t count) {
  size_t bytes = count * sizeof(float);
  float *values = NULL, *onDevice = allocate(count);
  check(aclrtMallocHost((void **)&values, bytes));
  for (uint32_t index = 0; index < count; ++index)
    values[index] = (float)(index * index % 2003) / 1001 - 1;
  check(aclrtMemcpy(onDevice, bytes, values, bytes, ACL_MEMCPY_HOST_TO_DEVICE));
  check(aclrtFreeHost(values));
  return onDevice;
}

/// A view into memory that has `storage` elements.
static aclTensor *view(float *memory, int64_t storage, int64_t offset,
                       int64_t rows, int64_t width, int64_t rowStride) {
  int64_t shape[] = {rows, width}, strides[] = {rowStride, 1};
  return aclCreateTensor(shape, 2, ACL_FLOAT, strides, offset, ACL_FORMAT_ND,
                         &storage, 1, memory);
}

static uint32_t digestOf(const float *onDevice, size_t count) {
  size_t bytes = count * sizeof(float);
  uint32_t *words = NULL, digest = 0;
  check(aclrtMallocHost((void **)&words, bytes));
  check(aclrtMemcpy(words, bytes, onDevice, bytes, ACL_MEMCPY_DEVICE_TO_HOST));
  for (size_t index = 0; index < count; ++index)
    digest = digest * 1000003 + words[index];
  check(aclrtFreeHost(words));
  return digest;
}

int main(int count, char **arguments) {
  if (count != 3) {
    fprintf(stderr, "usage: capped_layer RANK_TABLE RANK\n");
    return EXIT_FAILURE;
  }
  uint32_t rank = strtoul(arguments[2], NULL, 10), ranks = 0;
  HcclComm comm = NULL;
  aclrtStream stream = NULL;
  char group[COMM_NAME_MAX_LENGTH];
  check(aclInit(NULL));
  check(aclrtSetDevice(0));
  check(aclrtCreateStream(&stream));
  check(HcclCommInitClusterInfo(arguments[1], rank, &comm));
  check(HcclGetRankSize(comm, &ranks));
  check(HcclGetCommName(comm, group));

  // The rank takes its part of the depth from the whole operands.
  int64_t first = depth * rank / ranks;
  int64_t own = depth * (rank + 1) / ranks - first;
  enum { ofX = tokens * depth, ofW = depth * columns, ofY = tokens * columns };
  float *memory[] = {makeValues(ofX), makeValues(ofW), allocate(ofY)};
  aclTensor *tensors[] = {
      view(memory[0], ofX, first, tokens, own, depth),
      view(memory[1], ofW, first * columns, own, columns, columns),
      view(memory[2], ofY, 0, tokens, columns, columns)};

  // The size is always 0, since the communicator has the op's buffers.
  uint64_t workspaceSize = 0;
  aclOpExecutor *executor = NULL;
  check(aclnnCappedLayerGetWorkspaceSize(
      tensors[0], tensors[1], group, tensors[2], &workspaceSize, &executor));
  check(aclnnCappedLayer(NULL, workspaceSize, executor, stream));
  check(aclrtSynchronizeStream(stream));
  printf("%08" PRIx32 "\n", digestOf(memory[2], ofY));

  for (int index = 0; index < 3; ++index) {
    check(aclDestroyTensor(tensors[index]));
    check(aclrtFree(memory[index]));
  }
  check(HcclCommDestroy(comm));
  check(aclrtDestroyStream(stream));
  check(aclrtResetDevice(0));
  check(aclFinalize());
  return EXIT_SUCCESS;
}
