// The C API of the mc2 runtime: load kernel libraries and call their ops.
#ifndef MC2_RUNTIME_H
#define MC2_RUNTIME_H

#include "mc2/kernel_abi.h"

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
} mc2_status;

/// Describes the calling thread's latest failure.
MC2_API const char *mc2_last_error(void);

typedef struct mc2_comm mc2_comm;
typedef struct mc2_packed mc2_packed;

/// A view of the caller's memory. Strides count elements; if all are 0, the
/// tensor is dense and row-major. With `packed` set, all else is ignored.
typedef struct mc2_tensor {
  void *data;
  mc2_dtype dtype;
  int32_t dims;
  int64_t sizes[MC2_MAX_DIMS];
  int64_t strides[MC2_MAX_DIMS];
  const mc2_packed *packed;
} mc2_tensor;

/// Joins the `size` ranks on this host that pass the same `job` name. They may
/// be processes or threads. One thread at a time may use a communicator.
MC2_API mc2_status mc2_comm_create(const char *job, int32_t rank, int32_t size,
                                   mc2_comm **out_comm);
/// Never waits for peers.
MC2_API void mc2_comm_destroy(mc2_comm *comm);

/// Loads a library made by ops-compile. It stays loaded.
MC2_API mc2_status mc2_library_open(const char *path,
                                    const mc2_library **out_library);

/// Runs `op`. `tensors` holds its arguments, then its results, with null for an
/// optional one that is left out. `comm` may be null if the op has no
/// collective. A failed collective fails on every rank, and `comm` can then
/// only be destroyed.
MC2_API mc2_status mc2_call(const mc2_library *library, const char *op,
                            mc2_comm *comm, const mc2_tensor *const *tensors,
                            int32_t count);

/// Copies `weights` into the layout in which `op` reads `argument` fastest.
MC2_API mc2_status mc2_pack(const mc2_library *library, const char *op,
                            const char *argument, const mc2_tensor *weights,
                            mc2_packed **out_packed);
MC2_API void mc2_packed_destroy(mc2_packed *packed);

#ifdef __cplusplus
}
#endif

#endif // MC2_RUNTIME_H
