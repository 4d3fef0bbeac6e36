// A program for HCCL, with nothing of mc2's in it. Each device is a thread that
// averages its gradients with the others', and passes its loss round a ring.
//
//   cc hccl_example.c -I$P/include -L$P/lib -lhccl -lascendcl -pthread
//   MC2_DEVICE_COUNT=4 LD_LIBRARY_PATH=$P/lib ./a.out
#include <acl/acl.h>
#include <hccl/hccl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#define CHECK(call)                                                            \
  do {                                                                         \
    int code = (call);                                                         \
    if (code != 0) {                                                           \
      fprintf(stderr, "%s gave %d\n", #call, code);                            \
      exit(EXIT_FAILURE);                                                      \
    }                                                                          \
  } while (0)

enum { parameterCount = 1000 };

typedef struct Worker {
  const HcclRootInfo *rootInfo;
  uint32_t rank, size;
  pthread_t thread;
  float meanGradient, previousLoss;
} Worker;

static float *toDevice(const float *values, size_t count) {
  void *memory = NULL;
  size_t bytes = count * sizeof *values;
  CHECK(aclrtMalloc(&memory, bytes, ACL_MEM_MALLOC_HUGE_FIRST));
  CHECK(aclrtMemcpy(memory, bytes, values, bytes, ACL_MEMCPY_HOST_TO_DEVICE));
  return memory;
}

static float fromDevice(const float *memory) {
  float value = 0;
  CHECK(aclrtMemcpy(&value, sizeof value, memory, sizeof value,
                    ACL_MEMCPY_DEVICE_TO_HOST));
  return value;
}

static void *work(void *argument) {
  Worker *worker = argument;
  uint32_t rank = worker->rank, size = worker->size;
  CHECK(aclrtSetDevice((int32_t)rank));

  HcclCommConfig config;
  HcclCommConfigInit(&config);
  config.hcclBufferSize = 16;
  HcclComm comm = NULL;
  CHECK(
      HcclCommInitRootInfoConfig(size, worker->rootInfo, rank, &config, &comm));
  aclrtStream stream = NULL;
  CHECK(aclrtCreateStream(&stream));

  float values[parameterCount];
  for (int index = 0; index < parameterCount; ++index)
    values[index] = (float)(rank + 1);
  float *gradients = toDevice(values, parameterCount);
  float *sums = toDevice(values, parameterCount);
  float *losses = toDevice((float[]){10.0F * (float)rank, 0}, 2);

  CHECK(HcclAllReduce(gradients, sums, parameterCount, HCCL_DATA_TYPE_FP32,
                      HCCL_REDUCE_SUM, comm, stream));
  HcclSendRecvItem ring[] = {
      {HCCL_SEND, &losses[0], 1, HCCL_DATA_TYPE_FP32, (rank + 1) % size},
      {HCCL_RECV, &losses[1], 1, HCCL_DATA_TYPE_FP32,
       (rank + size - 1) % size}};
  CHECK(HcclBatchSendRecv(ring, 2, comm, stream));
  CHECK(aclrtSynchronizeStream(stream));
  worker->meanGradient = fromDevice(&sums[parameterCount - 1]) / (float)size;
  worker->previousLoss = fromDevice(&losses[1]);

  CHECK(aclrtFree(gradients));
  CHECK(aclrtFree(sums));
  CHECK(aclrtFree(losses));
  CHECK(aclrtDestroyStream(stream));
  CHECK(HcclCommDestroy(comm));
  CHECK(aclrtResetDevice((int32_t)rank));
  return NULL;
}

int main(void) {
  uint32_t size = 0;
  HcclRootInfo rootInfo;
  CHECK(aclInit(NULL));
  CHECK(aclrtGetDeviceCount(&size));
  CHECK(HcclGetRootInfo(&rootInfo));

  Worker *workers = calloc(size, sizeof *workers);
  CHECK(workers == NULL);
  for (uint32_t rank = 0; rank < size; ++rank) {
    workers[rank] = (Worker){.rootInfo = &rootInfo, .rank = rank, .size = size};
    CHECK(pthread_create(&workers[rank].thread, NULL, work, &workers[rank]));
  }
  for (uint32_t rank = 0; rank < size; ++rank) {
    CHECK(pthread_join(workers[rank].thread, NULL));
    printf("rank %u: mean gradient %g, previous rank's loss %g\n", rank,
           workers[rank].meanGradient, workers[rank].previousLoss);
  }
  free(workers);
  CHECK(aclFinalize());
  return EXIT_SUCCESS;
}
