#include "aclnn_add_steps.h"

#include <stdio.h>

static float values[] = {10, 20, 30, 40}, terms[] = {1, 2, 3, 4};

static aclTensor *vectorOf(float *memory, int64_t size) {
  int64_t stride = 1;
  return aclCreateTensor(&size, 1, ACL_FLOAT, &stride, 0, ACL_FORMAT_ND, &size,
                         1, memory);
}

static void show(aclTensor *x, aclTensor *term, int64_t times) {
  uint64_t bytes = 0;
  aclOpExecutor *executor = NULL;
  int status =
      aclnnAddStepsGetWorkspaceSize(x, term, 0.5, times, &bytes, &executor);
  if (status != 0) {
    printf("%d: %s\n", status, aclGetRecentErrMsg());
    return;
  }
  status = aclnnAddSteps(NULL, bytes, executor, NULL);
  status |= aclrtSynchronizeStream(NULL);
  printf("%d: %g %g %g %g\n", status, values[0], values[1], values[2],
         values[3]);
}

int main(void) {
  aclrtSetDevice(0);
  aclTensor *x = vectorOf(values, 4);
  show(x, vectorOf(terms, 4), 3);
  show(x, NULL, 3);
  show(x, NULL, 1LL << 32);
  show(NULL, NULL, 1);
  show(x, vectorOf(terms, 3), 1);
  return 0;
}
