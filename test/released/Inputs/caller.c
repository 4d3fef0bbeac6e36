// A program of release 0.1 that calls every function of the C API, on two
// ranks. Never edit it, nor caller.o: later releases must run both as they are.
//
//   cc -c -O1 -fPIC -I$PREFIX/include caller.c
#include <mc2/jit.h>
#include <mc2_ops.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXPECT(condition) expect(condition, #condition, __LINE__)
#define OK(call) EXPECT((call) == MC2_OK)

static void expect(int holds, const char *text, int line) {
  if (holds)
    return;
  fprintf(stderr, "line %d: %s; %s\n", line, text, mc2_last_error());
  exit(EXIT_FAILURE);
}

static const char *const settings[] = {"HCCL_BUFFSIZE=1",
                                       "HCCL_EXEC_TIMEOUT=60", NULL};
static const char *libraryPath, *tablePath, *job;
static mc2_job_id id;
static pthread_barrier_t barrier;

static int gather(void *closure, const void *own, void *all, size_t bytes) {
  static char board[1 << 16];
  if (2 * bytes > sizeof board)
    return 1;
  memcpy(board + *(int32_t *)closure * bytes, own, bytes);
  pthread_barrier_wait(&barrier);
  memcpy(all, board, 2 * bytes);
  pthread_barrier_wait(&barrier);
  return 0;
}

static void runInTurn(void *closure, int32_t count,
                      void (*work)(void *, int32_t), void *shared) {
  ++*(int *)closure;
  for (int32_t index = 0; index < count; ++index)
    work(shared, index);
}

static int interrupts(void *closure) { return *(int *)closure; }

static void checkCollectives(mc2_comm *comm, int32_t rank) {
  const int32_t peer = 1 - rank;
  const int64_t counts[] = {1, 1}, swapped[] = {1, 0};
  int32_t in[] = {rank + 1, 10 * (rank + 1)}, out[2];
  OK(mc2_barrier(comm));
  OK(mc2_all_reduce(comm, in, out, 2, MC2_I32, MC2_SUM));
  EXPECT(out[0] == 3 && out[1] == 30);
  OK(mc2_reduce(comm, in, out, 2, MC2_I32, MC2_PRODUCT, 1));
  EXPECT(rank == 0 || out[1] == 200);
  OK(mc2_reduce_scatter(comm, in, out, 1, MC2_I32, MC2_MAX));
  EXPECT(out[0] == (rank ? 20 : 2));
  OK(mc2_reduce_scatter_v(comm, in, counts, swapped, out, MC2_I32, MC2_MIN));
  EXPECT(out[0] == (rank ? 1 : 10));
  OK(mc2_all_gather(comm, in, out, 1, MC2_I32));
  EXPECT(out[0] == 1 && out[1] == 2);
  OK(mc2_all_gather_v(comm, in, out, counts, swapped, MC2_I32));
  EXPECT(out[0] == 2 && out[1] == 1);
  OK(mc2_scatter(comm, in, out, 1, MC2_I32, 1));
  EXPECT(out[0] == (rank ? 20 : 2));
  OK(mc2_all_to_all(comm, in, out, 1, MC2_I32));
  EXPECT(out[1] == (rank ? 20 : 2));
  OK(mc2_all_to_all_v(comm, in, counts, swapped, out, counts, swapped,
                      MC2_I32));
  EXPECT(out[0] == (rank ? 2 : 20));
  OK(rank ? mc2_receive(comm, out, 2, MC2_I32, 0)
          : mc2_send(comm, in, 2, MC2_I32, 1));
  EXPECT(rank == 0 || out[1] == 10);
  mc2_message sends[] = {{in, 1, MC2_I32, peer}, {in + 1, 1, MC2_I32, peer}};
  mc2_message gets[] = {{out + 1, 1, MC2_I32, peer}, {out, 1, MC2_I32, peer}};
  OK(mc2_send_receive(comm, sends, 2, gets, 2));
  EXPECT(out[0] == 10 * (peer + 1) && out[1] == peer + 1);
  OK(mc2_broadcast(comm, in, 2, MC2_I32, 1));
  EXPECT(in[1] == 20);
  int64_t bytes = 0;
  OK(mc2_comm_get_counter(comm, MC2_COUNTER_BYTES_SENT, &bytes));
  EXPECT(bytes > 0);
}

static void checkOps(mc2_comm *comm, int32_t rank) {
  float xs[] = {1 + rank, 3 + rank}, ws[] = {1, 10, 100, 1000}, ys[2];
  mc2_tensor x = {xs, MC2_F32, 2, {1, 2}}, y = {ys, MC2_F32, 2, {1, 2}};
  mc2_tensor transposed = {ws, MC2_F32, 2, {2, 2}, {1, 2}};
  OK(mc2_ops_matmul_all_reduce(comm, &x, &transposed, NULL, NULL, &y));
  EXPECT(ys[0] == 73 && ys[1] == 7300);

  const mc2_library *library;
  mc2_packed *packed;
  OK(mc2_library_open(libraryPath, &library));
  OK(mc2_pack(library, "matmul_all_reduce", "w", &transposed, &packed));
  OK(mc2_packed_set_shard(packed, 2 * rank, 4));
  mc2_tensor w = {.packed = packed};
  const mc2_tensor *tensors[] = {&x, &w, NULL, &x, &y};
  xs[0] = 1, xs[1] = 2;
  OK(mc2_call(library, "matmul_all_reduce", comm, tensors, 5));
  EXPECT(ys[0] == 43 && ys[1] == 4202);
  mc2_packed_destroy(packed);
}

static void *runRank(void *closure) {
  const int32_t rank = *(int32_t *)closure, backwards[] = {1, 0};
  mc2_comm *comms[5];
  OK(mc2_comm_create(job, rank, 2, settings, &comms[0]));
  OK(mc2_comm_create_from_id(&id, rank, 2, settings, &comms[1]));
  OK(mc2_comm_create_from_table(tablePath, rank, job, settings, &comms[2]));
  OK(mc2_comm_create_with_all_gather(gather, closure, rank, 2, settings,
                                     &comms[3]));
  OK(mc2_comm_create_subset(comms[0], backwards, 2, settings, &comms[4]));
  EXPECT(mc2_comm_rank(comms[4]) == 1 - rank && mc2_comm_size(comms[4]) == 2);
  OK(mc2_comm_set_deterministic_level(comms[1], 3));
  for (int index = 0; index < 5; ++index) {
    checkCollectives(comms[index], mc2_comm_rank(comms[index]));
    checkOps(comms[index], mc2_comm_rank(comms[index]));
    OK(mc2_comm_check(comms[index]));
  }

  pthread_barrier_wait(&barrier);
  int yes = 1;
  if (rank == 0) {
    OK(mc2_comm_abort(comms[0], "enough"));
    mc2_set_interrupt_check(interrupts, &yes);
    EXPECT(mc2_barrier(comms[1]) == MC2_ABORTED);
    mc2_set_interrupt_check(NULL, NULL);
  } else {
    EXPECT(mc2_barrier(comms[0]) == MC2_PEER_FAILED);
    EXPECT(strstr(mc2_last_error(), "enough") != NULL);
  }
  pthread_barrier_wait(&barrier);
  for (int index = 4; index >= 0; --index)
    mc2_comm_destroy(comms[index]);
  return NULL;
}

static void checkJitOnOwnThreads(void) {
  enum { SIZE = 256 };
  static float ones[SIZE * SIZE], ys[SIZE * SIZE];
  for (int index = 0; index < SIZE * SIZE; ++index)
    ones[index] = 1;
  const char *source = "!M = tensor<? x ? x DTYPE>\n"
                       "func.func @product(%x: !M, %w: !M) -> !M {\n"
                       "  %y = mc2.matmul %x, %w : !M, !M -> !M\n"
                       "  return %y : !M\n"
                       "}\n";
  const char *options[] = {"-DDTYPE=f32", "--cache-mb=0", NULL};
  const mc2_library *library;
  OK(mc2_jit_compile("product.mlir", source, options, &library));
  EXPECT(strlen(mc2_jit_messages()) == 0);

  int uses = 0;
  mc2_tensor x = {ones, MC2_F32, 2, {SIZE, SIZE}}, y = x;
  y.data = ys;
  OK(mc2_set_thread_pool(runInTurn, &uses, 2));
  OK(mc2_call(library, "product", NULL, (const mc2_tensor *[]){&x, &x, &y}, 3));
  OK(mc2_set_thread_pool(NULL, NULL, 0));
  EXPECT(uses > 0 && ys[SIZE * SIZE - 1] == SIZE);
}

int main(int count, char **arguments) {
  EXPECT(count == 4);
  libraryPath = arguments[1], tablePath = arguments[2], job = arguments[3];
  char value[32];
  int32_t level = -1;
  OK(mc2_get_setting("HCCL_BUFFSIZE", value, sizeof value));
  EXPECT(atoi(value) == 200);
  OK(mc2_set_deterministic_level(2));
  OK(mc2_get_deterministic_level(&level));
  EXPECT(level == 2 && mc2_set_deterministic_level(4) == MC2_INVALID_ARGUMENT);

  mc2_comm *alone;
  OK(mc2_comm_create_from_launcher(NULL, NULL, &alone));
  EXPECT(mc2_comm_size(alone) == 1);
  mc2_comm_destroy(alone);
  checkJitOnOwnThreads();

  int32_t ranks[] = {0, 1};
  pthread_t other;
  OK(mc2_job_id_create(&id));
  pthread_barrier_init(&barrier, NULL, 2);
  pthread_create(&other, NULL, runRank, &ranks[1]);
  runRank(&ranks[0]);
  pthread_join(other, NULL);
  printf("all is well with mc2 %s\n", mc2_version());
  return EXIT_SUCCESS;
}
