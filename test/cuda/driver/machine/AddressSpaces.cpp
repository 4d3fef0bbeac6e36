#include "test/cuda/driver/machine/AddressSpaces.h"

#include "test/cuda/driver/Fault.h"
#include "test/cuda/driver/machine/Warp.h"

#include <bit>

namespace standin {
namespace {

/// `marks` has an element for each byte, which is 0 until that is written.
template <unsigned Bytes, typename Mark>
[[gnu::always_inline]] inline void
requireWritten(const Mark *marks, const Instruction &instruction) {
  if (!any(loadVector<Bytes>(marks) == 0)) [[likely]]
    return;
  for (unsigned i = 0; i < Bytes; ++i)
    if (marks[i] == 0 && (instruction.usedBytes >> i & 1))
      fail(Result::LaunchFailed, "byte {} was never written", i);
}

template <Access Kind, unsigned Bytes>
[[gnu::always_inline]] inline void
trackWritten(uint8_t *marks, const Instruction &instruction) {
  if (Kind == Access::Write)
    std::fill_n(marks, Bytes, 1);
  else
    requireWritten<Bytes>(marks, instruction);
}

[[gnu::always_inline]] inline void
requireInside(uint64_t offset, uint64_t bytes, uint64_t size) {
  if (offset >= size || size - offset < bytes)
    fail(Result::IllegalAddress, "offset {} is out of bounds of {} bytes",
         int64_t(offset), size);
}

const char *nameOf(Space space) {
  return space == Space::Shared  ? "shared"
         : space == Space::Local ? "local"
                                 : "global";
}

[[noreturn]] void failAccess(const Fault &fault, Access kind, uint64_t bytes,
                             Space space, uint64_t address) {
  fail(fault.result, "{} {} bytes of {} memory at {:#x}: {}",
       kind == Access::Read ? "reading" : "writing", bytes, nameOf(space),
       address, fault.message);
}

} // namespace

AddressSpaces::AddressSpaces(DeviceMemory &global, uint64_t cards,
                             const Kernel &kernel, uint64_t dynamicSharedBytes,
                             unsigned threads)
    : global(global), shared(kernel.dynamicSharedOffset + dynamicSharedBytes),
      local(kernel.localBytes * threads), localWritten(local.size()),
      sharedWrites(shared.size()), sharedReads(shared.size()), cards(cards),
      localBytes(kernel.localBytes), sharedStart(kernel.sharedStart),
      threads(threads), isAsynchronous(kernel.isAsynchronous) {}

void AddressSpaces::startBlock() {
  races.startBlock(isAsynchronous ? threads : 0);
  if (isAsynchronous)
    async = std::make_unique<AsyncAccesses>(
        shared.size(), (threads + warpSize - 1) / warpSize);
  acquiredMaps.clear();
  std::ranges::fill(sharedWrites, 0);
  std::ranges::fill(sharedReads, 0);
  std::ranges::fill(localWritten, 0);
}

inline void AddressSpaces::requireShared(uint64_t address,
                                         uint64_t bytes) const {
  requireInside(address - sharedStart, bytes, shared.size() - sharedStart);
}

inline AddressSpaces::Page &AddressSpaces::pageAt(uint64_t address) {
  uint64_t number = address / pageBytes;
  auto &[recentNumber, recent] = recentPages[number % recentPages.size()];
  if (recent && recentNumber == number) [[likely]]
    return *recent;
  Page &page = pages[number];
  if (!page.allocation) {
    page.allocation = global.find(address);
    if (!page.allocation)
      fail(Result::IllegalAddress, "it is {}",
           isDeviceAddress(address) ? "out of bounds of every allocation"
                                    : "not an address on the device");
    if (!(cards >> page.allocation->device & 1))
      fail(Result::IllegalAddress, "it is on card {}, without peer access",
           page.allocation->device);
    page.reads = std::make_unique<Stamp[]>(pageBytes);
  }
  recentNumber = number;
  recent = &page;
  return page;
}

template <Access Kind, unsigned Bytes>
[[gnu::always_inline]] inline uint8_t *
AddressSpaces::inGlobal(const Instruction &instruction, unsigned thread,
                        uint64_t address) {
  Page &page = pageAt(address);
  const Allocation &allocation = *page.allocation;
  uint64_t offset = address - allocation.address, inPage = address % pageBytes;
  requireInside(offset, Bytes, allocation.size);
  if (Kind != Access::Read && !page.writes)
    page.writes = std::make_unique<Stamp[]>(pageBytes);
  if (page.writes) {
    Stamp *writes = &page.writes[inPage];
    // The cache behind ld.global.nc does not see a kernel's own writes.
    if (instruction.space == Space::ReadOnly && any(loadVector<Bytes>(writes)))
      fail(Result::LaunchFailed,
           "the kernel has written what it loads as read-only");
    races.record<Kind, Bytes>(thread, writes, &page.reads[inPage]);
  } else {
    std::array<Stamp, Bytes> none = {};
    races.record<Kind, Bytes>(thread, none.data(), &page.reads[inPage]);
  }
  trackWritten<Kind, Bytes>(allocation.written + offset, instruction);
  return allocation.data + offset;
}

template <Access Kind, unsigned Bytes>
[[gnu::always_inline]] inline uint8_t *
AddressSpaces::inShared(const Instruction &instruction, unsigned thread,
                        uint64_t address) {
  requireShared(address, Bytes);
  if (async) [[unlikely]]
    async->check(Kind, address, races.clockOf(thread));
  if (Kind == Access::Read && races.isReadByAll<Bytes>(&sharedReads[address]))
    return &shared[address];
  if (Kind != Access::Write && !(async && async->isCopied(address)))
    requireWritten<Bytes>(&sharedWrites[address], instruction);
  races.record<Kind, Bytes>(thread, &sharedWrites[address],
                            &sharedReads[address]);
  return &shared[address];
}

template <Access Kind, unsigned Bytes>
[[gnu::always_inline]] inline uint8_t *
AddressSpaces::inLocal(const Instruction &instruction, unsigned thread,
                       uint64_t address) {
  requireInside(address, Bytes, localBytes);
  uint64_t offset = thread * localBytes + address;
  trackWritten<Kind, Bytes>(&localWritten[offset], instruction);
  return &local[offset];
}

template <Access Kind, unsigned Bytes>
void AddressSpaces::resolve(Warp &warp, const Instruction &instruction,
                            Mask mask, const uint64_t *addresses,
                            Pointers &pointers) {
  for (; mask; mask &= mask - 1) {
    unsigned lane = std::countr_zero(mask), thread = warp.firstThread + lane;
    uint64_t address = addresses[lane] + instruction.immediate;
    Space space = instruction.space;
    if (space == Space::Generic && address >> 32 == sharedWindow >> 32) {
      space = Space::Shared;
      address -= sharedWindow;
    } else if (space == Space::Generic && address >> 32 == localWindow >> 32) {
      space = Space::Local;
      address -= localWindow;
    }
    try {
      if (address % Bytes)
        fail(Result::MisalignedAddress, "it is misaligned");
      pointers[lane] =
          space == Space::Shared
              ? inShared<Kind, Bytes>(instruction, thread, address)
          : space == Space::Local
              ? inLocal<Kind, Bytes>(instruction, thread, address)
              : inGlobal<Kind, Bytes>(instruction, thread, address);
    } catch (const Fault &fault) {
      warp.failingLanes = Mask(1) << lane;
      failAccess(fault, Kind, Bytes, space, address);
    }
  }
}

void AddressSpaces::readByCopy(unsigned thread, uint64_t address,
                               std::span<uint8_t> bytes) {
  // A copy would not see the kernel's own writes without a further fence.
  static constexpr Instruction load = {.space = Space::ReadOnly};
  while (!bytes.empty()) {
    size_t size = bytes.size() >= chunkBytes ? chunkBytes : 4;
    try {
      std::memcpy(
          bytes.data(),
          size == 4 ? inGlobal<Access::Read, 4>(load, thread, address)
                    : inGlobal<Access::Read, chunkBytes>(load, thread, address),
          size);
    } catch (const Fault &fault) {
      failAccess(fault, Access::Read, size, Space::Global, address);
    }
    address += size;
    bytes = bytes.subspan(size);
  }
}

void AddressSpaces::checkChunk(Access kind, unsigned thread,
                               uint64_t address) const {
  for (uint64_t byte = address; byte < address + chunkBytes; ++byte)
    races.checkAsync(kind, thread, sharedWrites[byte], sharedReads[byte]);
}

uint8_t *AddressSpaces::writeByCopy(unsigned thread, uint64_t address,
                                    Copy copy) try {
  requireShared(address, chunkBytes);
  async->check(Access::Write, address, races.clockOf(thread));
  if (any(loadVector<chunkBytes>(&sharedWrites[address]) |
          loadVector<chunkBytes>(&sharedReads[address]))) {
    checkChunk(Access::Write, thread, address);
    std::fill_n(&sharedWrites[address], chunkBytes, 0);
    std::fill_n(&sharedReads[address], chunkBytes, 0);
  }
  async->recordCopy(address, copy);
  return &shared[address];
} catch (const Fault &fault) {
  failAccess(fault, Access::Write, chunkBytes, Space::Shared, address);
}

const uint8_t *AddressSpaces::readByWgmma(unsigned warp, uint32_t count,
                                          const Clock &known,
                                          uint64_t address) try {
  requireShared(address, chunkBytes);
  async->check(Access::Read, address, known);
  if (!async->isCopied(address))
    requireWritten<chunkBytes>(&sharedWrites[address], Instruction());
  if (any(loadVector<chunkBytes>(&sharedWrites[address])))
    for (unsigned lane = 0; lane < warpSize; ++lane)
      checkChunk(Access::Read, warp * warpSize + lane, address);
  async->recordWgmma(address, warp, count);
  return &shared[address];
} catch (const Fault &fault) {
  failAccess(fault, Access::Read, chunkBytes, Space::Shared, address);
}

void AddressSpaces::acquireTensorMap(unsigned thread, uint64_t address) {
  acquiredMaps.emplace(address, races.stampOf(thread));
}

void AddressSpaces::requireTensorMapAcquired(unsigned thread,
                                             uint64_t address) const {
  auto [first, last] = acquiredMaps.equal_range(address);
  if (std::none_of(first, last, [&](const auto &fence) {
        return races.isBefore(fence.second, thread);
      }))
    fail(Result::LaunchFailed,
         "no fence.proxy.tensormap has acquired the map at {:#x}", address);
}

#define INSTANTIATE(Kind, Bytes)                                               \
  template void AddressSpaces::resolve<Access::Kind, Bytes>(                   \
      Warp &, const Instruction &, Mask, const uint64_t *, Pointers &)
INSTANTIATE(Read, 1);
INSTANTIATE(Read, 2);
INSTANTIATE(Read, 4);
INSTANTIATE(Read, 8);
INSTANTIATE(Read, 16);
INSTANTIATE(Write, 1);
INSTANTIATE(Write, 2);
INSTANTIATE(Write, 4);
INSTANTIATE(Write, 8);
INSTANTIATE(Write, 16);
INSTANTIATE(Atomic, 4);
INSTANTIATE(Atomic, 8);

} // namespace standin
