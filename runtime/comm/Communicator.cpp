#include "runtime/comm/Communicator.h"

#include "runtime/comm/Rendezvous.h"
#include "runtime/support/Sizes.h"

#include <algorithm>
#include <cstring>

namespace mc2::runtime {

static constexpr int64_t pageBytes = 4096;
static constexpr int64_t controlBytes =
    roundUp(sizeof(ControlBlock), pageBytes);
static constexpr int64_t slotsPerRoute = 2;

Communicator::Communicator(const Job &job, const CommSettings &settings)
    : job(job), bytesPerRank(2 * settings.bufferMegabytes << 20),
      bytesPerSlot(bytesPerRank / (MC2_ROUTE_COUNT * slotsPerRoute) /
                   pageBytes * pageBytes),
      occasion{0, nullptr, settings.connectTimeout} {
  if (job.size < 1 || job.size > maxRanks)
    reject("a communicator has 1 to {} ranks, not {}", maxRanks, job.size);
  if (job.rank < 0 || job.rank >= job.size)
    reject("rank {} is outside [0, {})", job.rank, job.size);

  int64_t bytes = controlBytes + job.size * bytesPerRank;
  Meeting meeting = meetRanks(job, settings, bytes);
  // Mapped apart from the slots, which may not fit: peers must then be told.
  control = Mapping::shared(meeting.memory, controlBytes);
  peers =
      std::make_unique<Peers>(*reinterpret_cast<ControlBlock *>(control.data()),
                              job.rank, std::move(meeting.processes));
  try {
    memory = Mapping::shared(meeting.memory, bytes);
  } catch (const Error &error) {
    Error explained(error.status(),
                    fmt::format("{} (HCCL_BUFFSIZE is {})", error.what(),
                                settings.bufferMegabytes));
    peers->fail(explained);
    throw Error(explained);
  }
  bounds.resize(job.size + 1);

  int rivals = 0;
  for (int peer = 0; peer < job.size; ++peer) {
    peers->await(peer, (*peers)[peer].joined, 1, occasion);
    cpu_set_t common;
    CPU_AND(&common, &peers->self().cores, &(*peers)[peer].cores);
    rivals += CPU_COUNT(&common) != 0;
  }
  cores = std::max(1, CPU_COUNT(&peers->self().cores) / std::max(1, rivals));
  occasion.timeout = settings.execTimeout;
}

std::span<const int64_t> Communicator::agree(const Signature &signature,
                                             int64_t extent) {
  size_t turn = ++collectives % 2;
  RankState::Posting &own = peers->self().postings[turn];
  own.signature = signature;
  own.extent = extent;
  peers->advance(own.sequence, collectives);
  occasion.signature = &own.signature;

  for (int peer = 0; peer < size(); ++peer) {
    const RankState::Posting &theirs = (*peers)[peer].postings[turn];
    peers->await(peer, theirs.sequence, collectives, occasion);
    if (theirs.signature != signature)
      reject("ranks disagree in call {}: {} runs {}, but {} runs {}",
             occasion.call, peers->nameOf(rank()), signature.describe(),
             peers->nameOf(peer), theirs.signature.describe());
    bounds[peer + 1] = bounds[peer] + theirs.extent;
  }
  return bounds;
}

std::byte *Communicator::slot(int owner, int64_t route, uint64_t round) const {
  int64_t index =
      route * slotsPerRoute + static_cast<int64_t>(round % slotsPerRoute);
  return memory.data() + controlBytes + owner * bytesPerRank +
         index * bytesPerSlot;
}

std::byte *Communicator::acquire(int64_t route) {
  uint64_t round = peers->self().routes[route].published;
  if (round >= slotsPerRoute)
    for (int peer = 0; peer < size(); ++peer)
      peers->await(peer, (*peers)[peer].routes[route].released,
                   round - slotsPerRoute + 1, occasion);
  return slot(rank(), route, round);
}

void Communicator::publish(int64_t route) {
  Counter &published = peers->self().routes[route].published;
  peers->advance(published, published + 1);
}

const std::byte *Communicator::read(int64_t route, int peer) {
  uint64_t round = peers->self().routes[route].released;
  peers->await(peer, (*peers)[peer].routes[route].published, round + 1,
               occasion);
  return slot(peer, route, round);
}

void Communicator::release(int64_t route) {
  Counter &released = peers->self().routes[route].released;
  peers->advance(released, released + 1);
}

std::vector<std::vector<std::byte>>
gatherBytes(Communicator &comm, std::span<const std::byte> bytes, int root) {
  std::vector<std::vector<std::byte>> gathered;
  comm.call([&] {
    std::span<const int64_t> bounds = comm.agree(
        Signature("gather", Signature::GatherBytes), std::ssize(bytes));
    int64_t longest = 0;
    for (int peer = 0; peer < comm.size(); ++peer) {
      longest = std::max(longest, bounds[peer + 1] - bounds[peer]);
      if (comm.rank() == root)
        gathered.emplace_back(bounds[peer + 1] - bounds[peer]);
    }
    int64_t piece = std::min<int64_t>(comm.slotBytes(), 1 << 20);
    for (int64_t offset = 0; offset < longest; offset += piece) {
      std::byte *slot = comm.acquire(MC2_ROUTE_ALL);
      if (int64_t left = std::ssize(bytes) - offset; left > 0)
        std::memcpy(slot, &bytes[offset], std::min(left, piece));
      comm.publish(MC2_ROUTE_ALL);
      for (int peer = 0; peer < std::ssize(gathered); ++peer)
        if (int64_t left = std::ssize(gathered[peer]) - offset; left > 0)
          std::memcpy(&gathered[peer][offset], comm.read(MC2_ROUTE_ALL, peer),
                      std::min(left, piece));
      comm.release(MC2_ROUTE_ALL);
    }
  });
  return gathered;
}

} // namespace mc2::runtime
