// The copy of a tensor's box to shared memory, and the fences that show it what
// ordinary instructions or the host have written.
#include "test/cuda/driver/Fault.h"
#include "test/cuda/driver/instructions/Instructions.h"
#include "test/cuda/driver/instructions/Lanewise.h"
#include "test/cuda/driver/machine/AddressSpaces.h"
#include "test/cuda/driver/machine/Mbarriers.h"
#include "test/cuda/driver/machine/TensorMap.h"

namespace standin {
namespace {

using Coordinates = std::array<int64_t, TensorMap::rank>;
constexpr int64_t chunkElements = chunkBytes / TensorMap::elementBytes;

TensorMap readMap(AddressSpaces &memory, unsigned thread, uint64_t address) {
  if (address % TensorMap::alignment)
    fail(Result::MisalignedAddress, "the tensor map at {:#x} is misaligned",
         address);
  TensorMap map;
  memory.readByCopy(thread, address,
                    {reinterpret_cast<uint8_t *>(&map), sizeof map});
  if (map.tag != TensorMap::validTag)
    fail(Result::LaunchFailed, "there is no tensor map at {:#x}", address);
  memory.requireTensorMapAcquired(thread, address);
  return map;
}

/// Reads the elements from `at` on. Those outside the tensor are zero.
void readChunk(AddressSpaces &memory, unsigned thread, const TensorMap &map,
               const Coordinates &at, uint8_t *chunk) {
  std::memset(chunk, 0, chunkBytes);
  uint64_t address = map.address;
  for (unsigned i = 0; i < TensorMap::rank; ++i) {
    if (at[i] < 0 || uint64_t(at[i]) >= map.sizes[i])
      return;
    address += at[i] * map.strides[i];
  }
  uint64_t count = std::min<uint64_t>(chunkElements, map.sizes[0] - at[0]);
  memory.readByCopy(thread, address, {chunk, count * TensorMap::elementBytes});
}

/// The operands are the destination, the map, the mbarrier and the coordinates.
void copyBox(Warp &warp, const Instruction &instruction, unsigned lane) {
  AddressSpaces &memory = *warp.memory;
  unsigned thread = warp.firstThread + lane;
  uint64_t start = warp.lanes<uint64_t>(instruction.operands[0])[lane];
  TensorMap map = readMap(memory, thread,
                          warp.lanes<uint64_t>(instruction.operands[1])[lane]);
  Copy copy = mbarrierAt(warp, instruction, instruction.operands[2], lane)
                  .nextCopy(instruction.line);
  Coordinates corner;
  for (unsigned i = 0; i < TensorMap::rank; ++i)
    corner[i] = warp.lanes<int32_t>(instruction.operands[3 + i])[lane];
  if (start % 128)
    fail(Result::MisalignedAddress,
         "the destination {:#x} is not aligned to 128 bytes", start);
  if (corner[0] % chunkElements)
    fail(Result::MisalignedAddress,
         "the box starts at element {}, which is not aligned to 16 bytes",
         corner[0]);

  uint64_t address = start;
  for (int64_t z = 0; z < int64_t(map.box[2]); ++z)
    for (int64_t y = 0; y < int64_t(map.box[1]); ++y)
      for (int64_t x = 0; x < int64_t(map.box[0]); x += chunkElements) {
        uint8_t *chunk = memory.writeByCopy(
            thread, map.isSwizzled ? swizzle(address) : address, copy);
        readChunk(memory, thread, map,
                  {corner[0] + x, corner[1] + y, corner[2] + z}, chunk);
        address += chunkBytes;
      }
  // The copy may have overwritten the mbarrier, so it is looked up again.
  mbarrierAt(warp, instruction, instruction.operands[2], lane)
      .completeBytes(address - start);
}

void decodeCopy(Builder &builder) {
  std::span<const Operand> operands = builder.operands(3);
  const std::vector<Operand> &coordinates = operands[1].items;
  if (coordinates.size() != TensorMap::rank)
    builder.refuse("expected three coordinates");
  Operand map = operands[1];
  map.items.clear();
  std::vector<Register> sources = {emitAddress(builder, operands[0]),
                                   emitAddress(builder, map),
                                   emitAddress(builder, operands[2])};
  for (const Operand &coordinate : coordinates)
    sources.push_back(builder.source(coordinate, 4));
  Handler run = [](Warp &warp, const Instruction &instruction, Mask mask) {
    warp.forEachLane(mask,
                     [&](unsigned lane) { copyBox(warp, instruction, lane); });
    warp.hasSignalled = true;
  };
  builder.emit(run, {}, sources).space = Space::Shared;
}

void decodeTensorMapFence(Builder &builder) {
  const Operand &size = builder.operands(2)[1];
  if (size.kind != Operand::Number || size.value != sizeof(TensorMap))
    builder.refuse("the size must be 128");
  Handler run = [](Warp &warp, const Instruction &instruction, Mask mask) {
    warp.forEachLane(mask, [&](unsigned lane) {
      warp.memory->acquireTensorMap(
          warp.firstThread + lane,
          warp.lanes<uint64_t>(instruction.operands[0])[lane]);
    });
  };
  builder.emit(run, {}, {emitAddress(builder, builder.operands()[0])});
}

void fenceMbarriers(Warp &warp, const Instruction &, Mask mask) {
  warp.forEachLane(mask, [&](unsigned lane) {
    warp.mbarriers->fence(warp.firstThread + lane);
  });
}

void fenceSharedMemory(Warp &warp, const Instruction &instruction, Mask mask) {
  fenceMbarriers(warp, instruction, mask);
  warp.memory->races.passProxyFence(warp.firstThread, mask);
}

} // namespace

bool decodeTensorCopy(Builder &builder) {
  // The mode `tile` is the default.
  if (builder.takeWhole("cp.async.bulk.tensor.3d.shared::cluster.global.tile."
                        "mbarrier::complete_tx::bytes") ||
      builder.takeWhole("cp.async.bulk.tensor.3d.shared::cluster.global."
                        "mbarrier::complete_tx::bytes")) {
    decodeCopy(builder);
  } else if (builder.takeWhole("fence.proxy.tensormap::generic.acquire.sys")) {
    decodeTensorMapFence(builder);
  } else if (builder.takeWhole("fence.mbarrier_init.release.cluster")) {
    builder.operands(0);
    builder.emit(fenceMbarriers, {}, {});
  } else if (builder.takeWhole("fence.proxy.async") ||
             builder.takeWhole("fence.proxy.async.shared::cta")) {
    builder.operands(0);
    builder.emit(fenceSharedMemory, {}, {});
  } else {
    return false;
  }
  builder.useAsyncFeature();
  return true;
}

} // namespace standin
