// The C API of the mc2 runtime: communicators, collectives and compiled ops.
#ifndef MC2_RUNTIME_H
#define MC2_RUNTIME_H

#include "mc2/types.h"

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

#define MC2_API __attribute__((visibility("default")))

typedef enum mc2_status {
  MC2_OK = 0,
  MC2_INVALID_ARGUMENT = 1, ///< Also a bad setting, or ranks that disagree.
  MC2_OUT_OF_MEMORY = 2,
  MC2_TIMEOUT = 3,
  MC2_PEER_FAILED = 4,
  MC2_SYSTEM_ERROR = 5,
  MC2_NOT_SUPPORTED = 6, ///< By MC2_SOC's product, or by a card or driver.
  MC2_LINK_FAILED = 7,   ///< And no retry mended it.
  MC2_ABORTED = 8,
} mc2_status;

/// Of the runtime that is loaded, such as "0.1.0".
MC2_API const char *mc2_version(void);

/// Describes the calling thread's latest failure.
MC2_API const char *mc2_last_error(void);

//===----------------------------------------------------------------------===//
// Settings
//===----------------------------------------------------------------------===//

/// Writes the value that the variable `name` has in effect, as mc2-info prints
/// it. Fails on a bad value, also of a variable that it may depend on.
MC2_API mc2_status mc2_get_setting(const char *name, char *out_value,
                                   size_t capacity);

/// The level, 0 to 3, of all later calls in this process. Until it is set, it
/// is MC2_DETERMINISTIC_LEVEL.
MC2_API mc2_status mc2_set_deterministic_level(int32_t level);
MC2_API mc2_status mc2_get_deterministic_level(int32_t *out_level);

//===----------------------------------------------------------------------===//
// Inside a framework
//
// These settings belong to the calling thread. Null undoes a pool or a check,
// and each function gets the `closure` that came with it.
//===----------------------------------------------------------------------===//

/// Calls `work(job, index)` once for each index below `count`, on any threads,
/// and returns when all have returned.
typedef void (*mc2_run_on_threads)(void *closure, int32_t count,
                                   void (*work)(void *job, int32_t index),
                                   void *job);

/// Ops run on at most `threads` of the program's threads. Two pools that both
/// spin would take the cores from each other.
MC2_API mc2_status mc2_set_thread_pool(mc2_run_on_threads run, void *closure,
                                       int32_t threads);

/// Calls `body(closure)` on this thread. The ops that it runs share one call of
/// the pool's `run`, where each of their loops would otherwise make its own.
/// `body` must not throw, or use the pool itself.
MC2_API mc2_status mc2_hold_threads(void (*body)(void *closure), void *closure);

/// A call that waits for other ranks asks this about every 50 ms. Any result
/// but 0 fails it with MC2_ABORTED, on all ranks.
typedef int (*mc2_interrupt_check)(void *closure);
MC2_API void mc2_set_interrupt_check(mc2_interrupt_check check, void *closure);

/// Calls on the target `cuda` use the card `device`, and are ordered on
/// `stream`: a CUstream or cudaStream_t of its primary context, or null for the
/// legacy stream. Device tensors must then be on that card. Device -1 undoes
/// this: calls use the legacy stream of their tensors' card, or if all tensors
/// are on the host, of MC2_CUDA_DEVICE.
MC2_API mc2_status mc2_set_cuda_stream(int32_t device, void *stream);

//===----------------------------------------------------------------------===//
// Communicators
//
// Ranks may be processes or threads. Each way of creating a communicator
// returns once all ranks have joined. `settings` is null, or a list of strings
// such as "HCCL_BUFFSIZE=64" that ends with null; they beat the environment.
//
// One thread at a time may make calls on a communicator. A call that fails does
// so on every rank, and the communicator can then only be destroyed.
//===----------------------------------------------------------------------===//

typedef struct mc2_comm mc2_comm;

/// Joins the ranks that pass the same `job`: those of this user on this host,
/// or with MC2_ROOT, on any host.
MC2_API mc2_status mc2_comm_create(const char *job, int32_t rank, int32_t size,
                                   const char *const *settings,
                                   mc2_comm **out_comm);

/// Joins the ranks that mpirun, torchrun or srun started; without a launcher,
/// this is the only rank. `name` may be null. It tells apart communicators that
/// are created at the same time.
MC2_API mc2_status mc2_comm_create_from_launcher(const char *name,
                                                 const char *const *settings,
                                                 mc2_comm **out_comm);

/// Joins the ranks of an HCCL rank table, version 1.0, 1.2 or 2.0.
MC2_API mc2_status mc2_comm_create_from_table(const char *path, int32_t rank,
                                              const char *name,
                                              const char *const *settings,
                                              mc2_comm **out_comm);

/// The name, place and secret of a job. It is made once, on a host of the job,
/// and copied to all ranks.
typedef struct mc2_job_id {
  char bytes[256];
} mc2_job_id;

MC2_API mc2_status mc2_job_id_create(mc2_job_id *out_id);
MC2_API mc2_status mc2_comm_create_from_id(const mc2_job_id *id, int32_t rank,
                                           int32_t size,
                                           const char *const *settings,
                                           mc2_comm **out_comm);

/// Puts each rank's `bytes` at `own` into `all`, in rank order. Returns 0 on
/// success.
typedef int (*mc2_all_gather_function)(void *closure, const void *own,
                                       void *all, size_t bytes);

/// Lets MPI or a framework carry the handshake. `gather` is called equally
/// often on all ranks, and only before this returns.
MC2_API mc2_status mc2_comm_create_with_all_gather(
    mc2_all_gather_function gather, void *closure, int32_t rank, int32_t size,
    const char *const *settings, mc2_comm **out_comm);

/// Called by the `count` listed ranks of `parent`, and no others. A rank's new
/// number is its place in the list.
MC2_API mc2_status mc2_comm_create_subset(mc2_comm *parent,
                                          const int32_t *ranks, int32_t count,
                                          const char *const *settings,
                                          mc2_comm **out_comm);

/// Across hosts, this lingers briefly for peers that are still in the last
/// call.
MC2_API void mc2_comm_destroy(mc2_comm *comm);

/// -1 if `comm` is null.
MC2_API int32_t mc2_comm_rank(const mc2_comm *comm);
MC2_API int32_t mc2_comm_size(const mc2_comm *comm);

/// Later calls on `comm` take `level` in place of the process's; -1 undoes
/// that.
MC2_API mc2_status mc2_comm_set_deterministic_level(mc2_comm *comm,
                                                    int32_t level);

/// Later calls on `comm` wait this long for other ranks, in place of
/// HCCL_EXEC_TIMEOUT. With 0, they have no limit.
MC2_API mc2_status mc2_comm_set_timeout(mc2_comm *comm, double seconds);

/// Gives the ranks more to compare on their next collective call, such as the
/// shape of a buffer that the call knows only as a count. The call fails if two
/// ranks have labels that differ. Labels for one call add up.
MC2_API mc2_status mc2_comm_label_next_call(mc2_comm *comm, const char *label);

// Any thread may call the next four at any time.

/// The communicator's failure, if it has one or if a rank has died.
MC2_API mc2_status mc2_comm_check(mc2_comm *comm);
/// The communicator's failure, or MC2_PEER_FAILED if `rank` has died or has
/// destroyed its communicator.
MC2_API mc2_status mc2_comm_check_rank(mc2_comm *comm, int32_t rank);
/// Fails the communicator on all ranks, which ends their waits.
MC2_API mc2_status mc2_comm_abort(mc2_comm *comm, const char *reason);

typedef enum mc2_counter {
  MC2_COUNTER_LINK_FAILURES = 0, ///< Times that traffic had to stop.
  MC2_COUNTER_RETRIES = 1,       ///< Attempts to reconnect and go on.
  MC2_COUNTER_RERUNS = 2,        ///< Times that this rank ran a call again.
  MC2_COUNTER_BYTES_SENT = 3,    ///< Data for other ranks, on any host.
} mc2_counter;

MC2_API mc2_status mc2_comm_get_counter(const mc2_comm *comm,
                                        mc2_counter counter,
                                        int64_t *out_value);

//===----------------------------------------------------------------------===//
// Plain collectives
//
// Counts and offsets are in elements, and their arrays have one entry for each
// rank. Input and output must not overlap, unless the smaller one is exactly
// one rank's block of the other; an all-to-all never works in place.
//
// A buffer may be memory of a CUDA device. It is then copied through the host,
// in order with the stream of mc2_set_cuda_stream.
//===----------------------------------------------------------------------===//

typedef enum mc2_reduction {
  MC2_SUM = 0,
  MC2_PRODUCT = 1,
  MC2_MAX = 2,
  MC2_MIN = 3,
} mc2_reduction;

MC2_API mc2_status mc2_barrier(mc2_comm *comm);
MC2_API mc2_status mc2_broadcast(mc2_comm *comm, void *data, int64_t count,
                                 mc2_dtype dtype, int32_t root);

MC2_API mc2_status mc2_all_reduce(mc2_comm *comm, const void *input,
                                  void *output, int64_t count, mc2_dtype dtype,
                                  mc2_reduction reduction);
/// Only `root` has an output.
MC2_API mc2_status mc2_reduce(mc2_comm *comm, const void *input, void *output,
                              int64_t count, mc2_dtype dtype,
                              mc2_reduction reduction, int32_t root);
/// The input has `count` elements for each rank.
MC2_API mc2_status mc2_reduce_scatter(mc2_comm *comm, const void *input,
                                      void *output, int64_t count,
                                      mc2_dtype dtype, mc2_reduction reduction);
MC2_API mc2_status mc2_reduce_scatter_v(mc2_comm *comm, const void *input,
                                        const int64_t *counts,
                                        const int64_t *offsets, void *output,
                                        mc2_dtype dtype,
                                        mc2_reduction reduction);

/// The output has `count` elements from each rank.
MC2_API mc2_status mc2_all_gather(mc2_comm *comm, const void *input,
                                  void *output, int64_t count, mc2_dtype dtype);
MC2_API mc2_status mc2_all_gather_v(mc2_comm *comm, const void *input,
                                    void *output, const int64_t *counts,
                                    const int64_t *offsets, mc2_dtype dtype);

/// Only `root` has an input, with `count` elements for each rank.
MC2_API mc2_status mc2_scatter(mc2_comm *comm, const void *input, void *output,
                               int64_t count, mc2_dtype dtype, int32_t root);
/// `count` elements go from each rank to each.
MC2_API mc2_status mc2_all_to_all(mc2_comm *comm, const void *input,
                                  void *output, int64_t count, mc2_dtype dtype);
MC2_API mc2_status mc2_all_to_all_v(mc2_comm *comm, const void *input,
                                    const int64_t *input_counts,
                                    const int64_t *input_offsets, void *output,
                                    const int64_t *output_counts,
                                    const int64_t *output_offsets,
                                    mc2_dtype dtype);

/// A send returns once it has been received. Between two ranks, sends and
/// receives pair up in order, and must have the same count and type.
MC2_API mc2_status mc2_send(mc2_comm *comm, const void *data, int64_t count,
                            mc2_dtype dtype, int32_t peer);
MC2_API mc2_status mc2_receive(mc2_comm *comm, void *data, int64_t count,
                               mc2_dtype dtype, int32_t peer);

typedef struct mc2_message {
  void *data;
  int64_t count;
  mc2_dtype dtype;
  int32_t peer;
  uint64_t flags; ///< For later releases; it must be 0.
} mc2_message;

/// Sends and receives all at once, so that no order can deadlock.
MC2_API mc2_status mc2_send_receive(mc2_comm *comm, const mc2_message *sends,
                                    int32_t send_count,
                                    const mc2_message *receives,
                                    int32_t receive_count);

//===----------------------------------------------------------------------===//
// Compiled ops
//===----------------------------------------------------------------------===//

typedef struct mc2_packed mc2_packed;

enum {
  /// `data` is memory of a CUDA device. A call with such a tensor runs on that
  /// card, and may return before the card has finished: see
  /// mc2_set_cuda_stream. Its other tensors are copied there and back.
  MC2_TENSOR_CUDA = 1,
};

/// A view of the caller's memory. Strides count elements; if all are 0, the
/// tensor is dense and row-major. With `packed` set, all else is ignored.
typedef struct mc2_tensor {
  void *data;
  mc2_dtype dtype;
  int32_t dims;
  int64_t sizes[MC2_MAX_DIMS];
  int64_t strides[MC2_MAX_DIMS];
  const mc2_packed *packed;
  uint64_t flags; ///< 0 or MC2_TENSOR_CUDA. New fields will be announced here.
} mc2_tensor;

/// Loads a library made by ops-compile. It stays loaded. A file that has been
/// replaced gives a new library, beside the old one.
MC2_API mc2_status mc2_library_open(const char *path,
                                    const mc2_library **out_library);

/// Runs `op`. `tensors` holds its arguments, then its results, with null for an
/// optional one that is left out. `comm` may be null if the op has no
/// collective.
MC2_API mc2_status mc2_call(const mc2_library *library, const char *op,
                            mc2_comm *comm, const mc2_tensor *const *tensors,
                            int32_t count);

/// Fails as mc2_call would for the tensors' types, shapes and strides, but
/// reads no element and needs no other rank.
MC2_API mc2_status mc2_check_call(const mc2_library *library, const char *op,
                                  const mc2_tensor *const *tensors,
                                  int32_t count);

/// Copies `weights` into the layout in which `op` reads `argument` fastest.
MC2_API mc2_status mc2_pack(const mc2_library *library, const char *op,
                            const char *argument, const mc2_tensor *weights,
                            mc2_packed **out_packed);
/// Says which run of a sum's `total` terms these weights are. The bits need no
/// such word, but a call in which the ranks' shards lie otherwise then fails.
MC2_API mc2_status mc2_packed_set_shard(mc2_packed *packed, int64_t offset,
                                        int64_t total);
MC2_API void mc2_packed_destroy(mc2_packed *packed);

#ifdef __cplusplus
}
#endif

#endif // MC2_RUNTIME_H
