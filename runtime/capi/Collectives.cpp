// The C API: plain collectives, sends and receives.
#include "runtime/comm/collectives/Collectives.h"
#include "runtime/capi/Guard.h"
#include "runtime/comm/collectives/Transfers.h"

using namespace mc2::runtime;

template <typename Function, typename... Args>
static mc2_status callOn(mc2_comm *comm, Function function, Args... args) {
  return guard([&] { function(*nonNull(comm, "comm"), args...); });
}

mc2_status mc2_barrier(mc2_comm *comm) { return callOn(comm, barrier); }

mc2_status mc2_broadcast(mc2_comm *comm, void *data, int64_t count,
                         mc2_dtype dtype, int32_t root) {
  return callOn(comm, broadcast, data, count, dtype, root);
}

mc2_status mc2_all_reduce(mc2_comm *comm, const void *input, void *output,
                          int64_t count, mc2_dtype dtype,
                          mc2_reduction reduction) {
  return callOn(comm, allReduce, input, output, count, dtype, reduction);
}

mc2_status mc2_reduce(mc2_comm *comm, const void *input, void *output,
                      int64_t count, mc2_dtype dtype, mc2_reduction reduction,
                      int32_t root) {
  return callOn(comm, reduce, input, output, count, dtype, reduction, root);
}

mc2_status mc2_reduce_scatter(mc2_comm *comm, const void *input, void *output,
                              int64_t count, mc2_dtype dtype,
                              mc2_reduction reduction) {
  return callOn(comm, reduceScatter, input, output, count, dtype, reduction);
}

mc2_status mc2_reduce_scatter_v(mc2_comm *comm, const void *input,
                                const int64_t *counts, const int64_t *offsets,
                                void *output, mc2_dtype dtype,
                                mc2_reduction reduction) {
  return callOn(comm, reduceScatterV, input, counts, offsets, output, dtype,
                reduction);
}

mc2_status mc2_all_gather(mc2_comm *comm, const void *input, void *output,
                          int64_t count, mc2_dtype dtype) {
  return callOn(comm, allGather, input, output, count, dtype);
}

mc2_status mc2_all_gather_v(mc2_comm *comm, const void *input, void *output,
                            const int64_t *counts, const int64_t *offsets,
                            mc2_dtype dtype) {
  return callOn(comm, allGatherV, input, output, counts, offsets, dtype);
}

mc2_status mc2_scatter(mc2_comm *comm, const void *input, void *output,
                       int64_t count, mc2_dtype dtype, int32_t root) {
  return callOn(comm, scatter, input, output, count, dtype, root);
}

mc2_status mc2_all_to_all(mc2_comm *comm, const void *input, void *output,
                          int64_t count, mc2_dtype dtype) {
  return callOn(comm, allToAll, input, output, count, dtype);
}

mc2_status mc2_all_to_all_v(mc2_comm *comm, const void *input,
                            const int64_t *input_counts,
                            const int64_t *input_offsets, void *output,
                            const int64_t *output_counts,
                            const int64_t *output_offsets, mc2_dtype dtype) {
  return callOn(comm, allToAllV, input, input_counts, input_offsets, output,
                output_counts, output_offsets, dtype);
}

mc2_status mc2_send(mc2_comm *comm, const void *data, int64_t count,
                    mc2_dtype dtype, int32_t peer) {
  mc2_message message{const_cast<void *>(data), count, dtype, peer};
  return mc2_send_receive(comm, &message, 1, nullptr, 0);
}

mc2_status mc2_receive(mc2_comm *comm, void *data, int64_t count,
                       mc2_dtype dtype, int32_t peer) {
  mc2_message message{data, count, dtype, peer};
  return mc2_send_receive(comm, nullptr, 0, &message, 1);
}

mc2_status mc2_send_receive(mc2_comm *comm, const mc2_message *sends,
                            int32_t send_count, const mc2_message *receives,
                            int32_t receive_count) {
  return guard([&] {
    std::span<const mc2_message> out, in;
    checkForAll(nonNull(comm, "comm"), [&] {
      out = toSpan(sends, send_count, "sends");
      in = toSpan(receives, receive_count, "receives");
    });
    sendAndReceive(*comm, out, in);
  });
}
