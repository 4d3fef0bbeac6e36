#include "test/support/PlainOps.h"

#include "runtime/comm/collectives/Collectives.h"
#include "test/support/Buffer.h"

#include <random>

namespace mc2::test {

using namespace runtime;

namespace {

/// A rank's buffer: a block for each rank, each after a gap that must stay.
struct Blocks {
  Blocks(const std::vector<Matrix> &parts, int64_t gap) {
    for (const Matrix &part : parts) {
      all.values.resize(all.values.size() + gap, 777);
      counts.push_back(part.columns);
      offsets.push_back(std::ssize(all.values));
      all.values.insert(all.values.end(), part.values.begin(),
                        part.values.end());
    }
    all.columns = std::ssize(all.values);
  }

  Matrix all{1, 0};
  std::vector<int64_t> counts, offsets;
};

} // namespace

testing::AssertionResult runPlain(Communicator &comm, const PlainCall &call) {
  using enum PlainOp;
  auto [op, count, seed, isInPlace] = call;
  int rank = comm.rank(), size = comm.size(),
      root = static_cast<int>(seed % size);
  bool isUneven = op == ReduceScatterV || op == AllGatherV || op == AllToAllV;
  bool sendsOneBlock = op == AllReduce || op == Reduce || op == AllGather ||
                       op == AllGatherV || op == Broadcast;
  bool sums = op <= ReduceScatterV;

  auto valuesFor = [&](int from, int to) {
    to = sendsOneBlock ? 0 : to;
    std::minstd_rand random((seed + 1) * 7919 +
                            (op == ReduceScatterV ? 0 : from) * 131 + to);
    random.discard(3);
    int64_t length = !isUneven           ? count
                     : random() % 4 == 0 ? 0
                                         : random() % (count + 1);
    return reference::sample(seed * 1000 + from * 31 + to, Type::F32, 1,
                             length);
  };
  std::vector<Matrix> sent, received;
  for (int peer = 0; peer < size; ++peer) {
    if (peer == 0 || !sendsOneBlock)
      sent.push_back(valuesFor(rank, peer));
    if (peer == root || (op != Broadcast && op != Scatter))
      received.push_back(valuesFor(peer, rank));
  }
  if (sums)
    received = {sumOverRanks(Type::F32, received)};
  Blocks from(sent, isUneven && !sendsOneBlock ? 3 : 0),
      to(received, isUneven && !sums ? 5 : 0);
  if (op == Reduce && rank != root)
    to.all = Matrix(1, 0);

  Buffer input(Type::F32, from.all),
      output(Type::F32, Matrix(1, to.all.columns, 777));
  auto *in = static_cast<float *>(input.tensor().data),
       *out = static_cast<float *>(output.tensor().data);
  float *result = out;
  if (op == Broadcast || (isInPlace && (sums || op == Scatter)))
    result = in + from.offsets[sendsOneBlock ? 0 : rank];
  else if (isInPlace && sendsOneBlock)
    in = std::copy_n(in, from.counts[0], out + to.offsets[rank]) -
         from.counts[0];

  switch (op) {
  case AllReduce:
    allReduce(comm, in, result, count, MC2_F32, MC2_SUM);
    break;
  case Reduce:
    reduce(comm, in, rank == root ? result : nullptr, count, MC2_F32, MC2_SUM,
           root);
    break;
  case ReduceScatter:
    reduceScatter(comm, in, result, count, MC2_F32, MC2_SUM);
    break;
  case ReduceScatterV:
    reduceScatterV(comm, in, from.counts.data(), from.offsets.data(), result,
                   MC2_F32, MC2_SUM);
    break;
  case AllGather:
    allGather(comm, in, result, count, MC2_F32);
    break;
  case AllGatherV:
    allGatherV(comm, in, result, to.counts.data(), to.offsets.data(), MC2_F32);
    break;
  case Broadcast:
    broadcast(comm, result, count, MC2_F32, root);
    break;
  case Scatter:
    scatter(comm, rank == root ? in : nullptr, result, count, MC2_F32, root);
    break;
  case AllToAll:
    allToAll(comm, in, result, count, MC2_F32);
    break;
  case AllToAllV:
    allToAllV(comm, in, from.counts.data(), from.offsets.data(), result,
              to.counts.data(), to.offsets.data(), MC2_F32);
    break;
  }
  Matrix actual(1, to.all.columns);
  std::copy_n(result, actual.columns, actual.values.begin());
  return sameBits(actual, to.all)
         << "; op " << static_cast<int>(op) << ", count " << count << ", seed "
         << seed << ", rank " << rank << " of " << size;
}

} // namespace mc2::test
