// The C API: compiled ops.
#include "runtime/capi/Guard.h"
#include "runtime/device/cuda/CallStream.h"
#include "runtime/kernel/Call.h"
#include "runtime/kernel/Context.h"

using namespace mc2::runtime;

mc2_status mc2_library_open(const char *path, const mc2_library **out_library) {
  return guard([&] {
    *nonNull(out_library, "out_library") = nullptr;
    *out_library = &Library::open(nonNull(path, "path")).exported();
  });
}

mc2_status mc2_call(const mc2_library *library, const char *op, mc2_comm *comm,
                    const mc2_tensor *const *tensors, int32_t count) {
  return guard([&] {
    const Library *loaded = nullptr;
    std::span<const mc2_tensor *const> list;
    checkForAll(comm, [&] {
      loaded = &Library::of(*nonNull(library, "library"));
      nonNull(op, "op");
      list = toSpan(tensors, count, "tensors");
    });
    call(*loaded, op, comm, list);
  });
}

mc2_status mc2_check_call(const mc2_library *library, const char *op,
                          const mc2_tensor *const *tensors, int32_t count) {
  return guard([&] {
    checkCall(Library::of(*nonNull(library, "library")), nonNull(op, "op"),
              toSpan(tensors, count, "tensors"));
  });
}

mc2_status mc2_pack(const mc2_library *library, const char *op,
                    const char *argument, const mc2_tensor *weights,
                    mc2_packed **out_packed) {
  return guard([&] {
    *nonNull(out_packed, "out_packed") = nullptr;
    *out_packed =
        pack(Library::of(*nonNull(library, "library")), nonNull(op, "op"),
             nonNull(argument, "argument"), *nonNull(weights, "weights"))
            .release();
  });
}

mc2_status mc2_packed_set_shard(mc2_packed *packed, int64_t offset,
                                int64_t total) {
  return guard([&] {
    nonNull(packed, "packed");
    int64_t terms = termsOf(packed->shape, packed->columnAxis);
    if (offset < 0 || total < terms || offset > total - terms)
      reject("a shard of {} terms at offset {} does not fit a total of {}",
             terms, offset, total);
    packed->shard = Shard{offset, terms, total};
  });
}

mc2_status mc2_set_thread_pool(mc2_run_on_threads run, void *closure,
                               int32_t threads) {
  return guard([&] {
    if (run && threads < 1)
      reject("a thread pool has at least 1 thread, not {}", threads);
    Context::ofThisThread().borrowThreads({run, closure, threads});
  });
}

mc2_status mc2_hold_threads(void (*body)(void *), void *closure) {
  return guard([&] {
    nonNull(body, "body");
    Context::ofThisThread().holdThreads([&] { body(closure); });
  });
}

mc2_status mc2_set_cuda_stream(int32_t device, void *stream) {
  return guard([&] {
    cuda::setThreadStream(device, static_cast<cuda::StreamHandle>(stream));
  });
}

void mc2_packed_destroy(mc2_packed *packed) { delete packed; }
