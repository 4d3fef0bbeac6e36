// The plain collectives. mc2/runtime.h documents each.
#ifndef MC2_RUNTIME_COMM_COLLECTIVES_COLLECTIVES_H
#define MC2_RUNTIME_COMM_COLLECTIVES_COLLECTIVES_H

#include "runtime/comm/Communicator.h"

namespace mc2::runtime {

void barrier(Communicator &comm);
void broadcast(Communicator &comm, void *data, int64_t count, mc2_dtype type,
               int root);

void allReduce(Communicator &comm, const void *input, void *output,
               int64_t count, mc2_dtype type, mc2_reduction reduction);
void reduce(Communicator &comm, const void *input, void *output, int64_t count,
            mc2_dtype type, mc2_reduction reduction, int root);
void reduceScatter(Communicator &comm, const void *input, void *output,
                   int64_t count, mc2_dtype type, mc2_reduction reduction);
void reduceScatterV(Communicator &comm, const void *input,
                    const int64_t *counts, const int64_t *offsets, void *output,
                    mc2_dtype type, mc2_reduction reduction);

void allGather(Communicator &comm, const void *input, void *output,
               int64_t count, mc2_dtype type);
void allGatherV(Communicator &comm, const void *input, void *output,
                const int64_t *counts, const int64_t *offsets, mc2_dtype type);

void scatter(Communicator &comm, const void *input, void *output, int64_t count,
             mc2_dtype type, int root);
void allToAll(Communicator &comm, const void *input, void *output,
              int64_t count, mc2_dtype type);
void allToAllV(Communicator &comm, const void *input,
               const int64_t *inputCounts, const int64_t *inputOffsets,
               void *output, const int64_t *outputCounts,
               const int64_t *outputOffsets, mc2_dtype type);

/// Every rank's bytes, in rank order, on `root`; nothing on the others.
std::vector<std::vector<std::byte>>
gatherBytes(Communicator &comm, std::span<const std::byte> bytes, int root);

} // namespace mc2::runtime

#endif // MC2_RUNTIME_COMM_COLLECTIVES_COLLECTIVES_H
