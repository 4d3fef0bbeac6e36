#include "tools/mc2-gpu-check/WholeCall.h"

#include "runtime/support/Sizes.h"

#include <algorithm>

namespace mc2::checks {

using namespace harness;
using namespace runtime;

/// Shares out whole blocks, and then moves some from the last rank to the
/// first.
static Shape splitUnevenly(int64_t terms, int ranks, int64_t block) {
  Shape split(ranks);
  for (int rank = 0; rank < ranks; ++rank)
    split[rank] = evenShare(ceilDiv(terms, block), ranks, rank);
  int64_t moved = std::min(ceilDiv(7, block), split.back());
  split.front() += moved;
  split.back() -= moved;
  for (int64_t &shard : split) {
    shard = std::min(shard * block, terms);
    terms -= shard;
  }
  return split;
}

std::vector<NamedTensor> callWhole(const Library &library, CallRequest request,
                                   Communicator &comm,
                                   std::string_view target) {
  const Kernel &kernel = library.find(request.op);
  const Parameter &first = kernel.parameters.front();
  if (first.dims.size() == 2 && first.shardAxis == 1)
    request.split = splitUnevenly(
        request.arguments.at(first.name).shape()[1], comm.size(),
        kernel.dimensions[first.dims[1]].leaf == MC2_TENSOR_CORE_ORDER
            ? MC2_TENSOR_CORE_BLOCK
            : 1);
  request.ranks = comm.size();
  // Many checks run at once, so the cores are busy anyway.
  request.options = {.threads = 1, .target = target, .localRank = comm.rank()};
  ShardedCall call(library, std::move(request));
  call.runRank(comm);
  return comm.rank() == 0 ? call.results() : std::vector<NamedTensor>();
}

} // namespace mc2::checks
