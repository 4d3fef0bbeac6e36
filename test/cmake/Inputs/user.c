#include "my_ops.h"

#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

int main(void) {
  char job[32];
  snprintf(job, sizeof job, "user-%d", getpid());
  int rank = fork() == 0;
  float xs[2][2] = {{1, 2}, {3, 4}}, ws[] = {1, 10, 100, 1000}, ys[2];
  mc2_tensor x = {xs[rank], MC2_F32, 2, {1, 2}};
  mc2_tensor w = {ws, MC2_F32, 2, {2, 2}};
  mc2_tensor y = {ys, MC2_F32, 2, {1, 2}};

  mc2_comm *comm = NULL;
  mc2_packed *packed = NULL;
  int failed = mc2_comm_create(job, rank, 2, NULL, &comm) ||
               mc2_pack(&my_ops_library, "my_layer", "w", &w, &packed) ||
               my_ops_my_layer(comm, &x, &(mc2_tensor){.packed = packed}, &y);
  if (rank == 0 && failed)
    printf("failed: %s\n", mc2_last_error());
  else if (rank == 0)
    printf("y = %g %g\n", ys[0], ys[1]);
  mc2_packed_destroy(packed);
  mc2_comm_destroy(comm);
  wait(NULL);
  return 0;
}
