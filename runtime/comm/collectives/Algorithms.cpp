#include "runtime/comm/collectives/Algorithms.h"

#include "runtime/support/Sizes.h"
#include "runtime/threads/FloatMode.h"

namespace mc2::runtime {

using Range = Communicator::Range;

static constexpr int64_t cacheLine = 64;

/// What a rank sends in a round: little enough to stay in its cache.
static int64_t roundBytes(const Communicator &comm) {
  return std::min<int64_t>(comm.slotBytes(), 128 << 10);
}

/// A slot's part for one rank, if none of `readers` needs more than `longest`.
static int64_t laneBytes(const Communicator &comm, int64_t longest,
                         int readers) {
  return std::clamp(roundUp(longest, cacheLine), cacheLine,
                    roundBytes(comm) / readers / cacheLine * cacheLine);
}

/// Gives each stage the offsets 0, step, ... below `end`, an iteration after
/// the stage before it. So what a stage waits for was sent a whole iteration
/// earlier.
template <typename... Stages>
static void pipeline(int64_t end, int64_t step, Stages... stages) {
  for (int64_t iteration = 0;
       iteration < ceilDiv(end, step) + int64_t{sizeof...(stages)} - 1;
       ++iteration) {
    int64_t offset = (iteration + 1) * step;
    (((offset -= step) >= 0 && offset < end ? stages(offset) : void()), ...);
  }
}

static void sendToAll(Communicator &comm, Block piece) {
  copy(piece.data(), {comm.acquire(MC2_ROUTE_ALL), piece.size()});
  comm.publish(MC2_ROUTE_ALL, [&](int) { return Range{0, std::ssize(piece)}; });
}

template <typename PieceFrom>
static void receiveFromAll(Communicator &comm, PieceFrom pieceFrom) {
  for (int peer = 0; peer < comm.size(); ++peer)
    if (Block piece = pieceFrom(peer); peer != comm.rank() && !piece.empty())
      copy(comm.read(MC2_ROUTE_ALL, peer), piece);
  comm.release(MC2_ROUTE_ALL);
}

/// Puts each other rank's piece in that rank's lane, which starts at a multiple
/// of `stride`.
template <typename PieceFor>
static void sendToOwners(Communicator &comm, int64_t stride,
                         PieceFor pieceFor) {
  std::byte *slot = comm.acquire(MC2_ROUTE_OWNERS);
  for (int peer = 0; peer < comm.size(); ++peer)
    if (Block piece = pieceFor(peer); peer != comm.rank())
      copy(piece.data(), {slot + peer * stride, piece.size()});
  comm.publish(MC2_ROUTE_OWNERS, [&](int peer) {
    return Range{peer * stride, std::ssize(pieceFor(peer))};
  });
}

/// Combines `own` with what the others have at `offset` of their slots.
static void combine(Communicator &comm, int64_t route, int64_t offset,
                    Block own, std::byte *output, Arithmetic arithmetic) {
  if (!own.empty()) {
    std::array<const std::byte *, maxRanks> inputs;
    for (int peer = 0; peer < comm.size(); ++peer)
      inputs[peer] =
          peer == comm.rank() ? own.data() : comm.read(route, peer) + offset;
    Trace::Scope traced(comm.trace(), Trace::Phase::Compute);
    ContractFloatMode mode;
    arithmetic.reducer(std::span(inputs).first(comm.size()), output,
                       std::ssize(own) / arithmetic.elementBytes);
  }
  comm.release(route);
}

void share(Communicator &comm, Block input, const Blocks &outputs) {
  int64_t step = roundBytes(comm);
  pipeline(
      outputs.longest(), step,
      [&](int64_t offset) {
        Block piece = pieceOf(input, offset, step);
        sendToAll(comm, piece);
        copy(piece.data(), pieceOf(outputs[comm.rank()], offset, step));
      },
      [&](int64_t offset) {
        receiveFromAll(comm, [&](int peer) {
          return pieceOf(outputs[peer], offset, step);
        });
      });
}

void exchange(Communicator &comm, const Blocks &inputs, const Blocks &outputs,
              int64_t longest) {
  int64_t lane = laneBytes(comm, longest, comm.size());
  int rank = comm.rank();
  pipeline(
      longest, lane,
      [&](int64_t offset) {
        sendToOwners(comm, lane, [&](int peer) {
          return pieceOf(inputs[peer], offset, lane);
        });
      },
      [&](int64_t offset) {
        for (int peer = 0; peer < comm.size(); ++peer)
          if (Block piece = pieceOf(outputs[peer], offset, lane);
              !piece.empty())
            copy(peer == rank ? inputs[rank].data() + offset
                              : comm.read(MC2_ROUTE_OWNERS, peer) + rank * lane,
                 piece);
        comm.release(MC2_ROUTE_OWNERS);
      });
}

void reduceToOwners(Communicator &comm, const Blocks &inputs, Block output,
                    Arithmetic arithmetic) {
  int owners = 0;
  for (int peer = 0; peer < comm.size(); ++peer)
    owners += inputs[peer].empty() ? 0 : 1;
  // A single owner has the whole slot.
  int64_t lane =
      laneBytes(comm, inputs.longest(), owners == 1 ? 1 : comm.size());
  int64_t stride = owners == 1 ? 0 : lane;
  pipeline(
      inputs.longest(), lane,
      [&](int64_t offset) {
        sendToOwners(comm, stride, [&](int peer) {
          return pieceOf(inputs[peer], offset, lane);
        });
      },
      [&](int64_t offset) {
        combine(comm, MC2_ROUTE_OWNERS, comm.rank() * stride,
                pieceOf(inputs[comm.rank()], offset, lane),
                pieceOf(output, offset, lane).data(), arithmetic);
      });
}

/// Every rank combines everything, which takes one trip and not two.
static void reduceEverywhere(Communicator &comm, Block input, Block output,
                             Arithmetic arithmetic) {
  int64_t step = roundBytes(comm);
  pipeline(
      std::ssize(input), step,
      [&](int64_t offset) { sendToAll(comm, pieceOf(input, offset, step)); },
      [&](int64_t offset) {
        combine(comm, MC2_ROUTE_ALL, 0, pieceOf(input, offset, step),
                &output[offset], arithmetic);
      });
}

void reduceToAll(Communicator &comm, Block input, Block output,
                 Arithmetic arithmetic) {
  // With two ranks, a second trip would save no bytes.
  constexpr int64_t cheaperThanATrip = 16 << 10;
  int64_t bytes = std::ssize(input);
  if (bytes * (comm.size() - 2) <= cheaperThanATrip)
    return reduceEverywhere(comm, input, output, arithmetic);

  int64_t lane = laneBytes(comm, ceilDiv(bytes, comm.size()), comm.size());
  auto laneOf = [&](Block block, int64_t offset, int owner) {
    return pieceOf(block, offset + owner * lane, lane);
  };
  pipeline(
      bytes, lane * comm.size(),
      [&](int64_t offset) {
        sendToOwners(comm, lane,
                     [&](int peer) { return laneOf(input, offset, peer); });
      },
      [&](int64_t offset) {
        Block result = laneOf(output, offset, comm.rank());
        combine(comm, MC2_ROUTE_OWNERS, comm.rank() * lane,
                laneOf(input, offset, comm.rank()), result.data(), arithmetic);
        sendToAll(comm, result);
      },
      [&](int64_t offset) {
        receiveFromAll(comm,
                       [&](int peer) { return laneOf(output, offset, peer); });
      });
}

} // namespace mc2::runtime
