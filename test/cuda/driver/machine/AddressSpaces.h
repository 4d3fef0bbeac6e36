// Memory as a running kernel sees it. Every access is checked.
#ifndef MC2_TEST_CUDA_DRIVER_MACHINE_ADDRESSSPACES_H
#define MC2_TEST_CUDA_DRIVER_MACHINE_ADDRESSSPACES_H

#include "test/cuda/driver/machine/AsyncAccesses.h"
#include "test/cuda/driver/machine/DeviceMemory.h"
#include "test/cuda/driver/machine/Races.h"

#include <memory>
#include <span>
#include <unordered_map>

namespace standin {

/// Where shared and local memory appear among generic addresses.
constexpr uint64_t sharedWindow = uint64_t(2) << 52, localWindow = uint64_t(3)
                                                                   << 52;

using Pointers = std::array<uint8_t *, warpSize>;

class AddressSpaces {
public:
  AddressSpaces(DeviceMemory &global, uint64_t cards, const Kernel &kernel,
                uint64_t dynamicSharedBytes, unsigned threads);

  /// Leaves shared and local memory unwritten.
  void startBlock();

  /// Checks each active lane's access to `addresses[lane]` plus the
  /// instruction's offset, and gives the bytes' place on the host.
  template <Access Kind, unsigned Bytes>
  void resolve(Warp &warp, const Instruction &instruction, Mask mask,
               const uint64_t *addresses, Pointers &pointers);

  /// Reads global memory for a tensor copy, in whole words.
  void readByCopy(unsigned thread, uint64_t address, std::span<uint8_t> bytes);
  /// Checks a copy's write to a chunk of shared memory, and gives its place.
  uint8_t *writeByCopy(unsigned thread, uint64_t address, Copy copy);
  /// The same for a read by the warp's wgmma number `count`.
  const uint8_t *readByWgmma(unsigned warp, uint32_t count, const Clock &known,
                             uint64_t address);

  /// A card may have cached an older map at the address until a block does
  /// this.
  void acquireTensorMap(unsigned thread, uint64_t address);
  void requireTensorMapAcquired(unsigned thread, uint64_t address) const;

  RaceDetector races;

private:
  /// Global memory has stamps only in the pages that the launch touches.
  static constexpr uint64_t pageBytes = 4096;
  struct Page {
    Allocation *allocation = nullptr;
    /// This is null until the launch writes to the page.
    std::unique_ptr<Stamp[]> writes;
    std::unique_ptr<Stamp[]> reads;
  };
  Page &pageAt(uint64_t address);

  template <Access Kind, unsigned Bytes>
  uint8_t *inGlobal(const Instruction &instruction, unsigned thread,
                    uint64_t address);
  template <Access Kind, unsigned Bytes>
  uint8_t *inShared(const Instruction &instruction, unsigned thread,
                    uint64_t address);
  template <Access Kind, unsigned Bytes>
  uint8_t *inLocal(const Instruction &instruction, unsigned thread,
                   uint64_t address);

  void requireShared(uint64_t address, uint64_t bytes) const;
  /// Checks a chunk against the ordinary accesses to it.
  void checkChunk(Access kind, unsigned thread, uint64_t address) const;

  DeviceMemory &global;
  std::unordered_map<uint64_t, Page> pages;
  std::array<std::pair<uint64_t, Page *>, 1021> recentPages = {};
  std::vector<uint8_t> shared, local, localWritten;
  std::vector<Stamp> sharedWrites, sharedReads;
  std::unique_ptr<AsyncAccesses> async;
  std::multimap<uint64_t, Stamp> acquiredMaps;
  uint64_t cards, localBytes, sharedStart;
  unsigned threads;
  bool isAsynchronous;
};

} // namespace standin

#endif // MC2_TEST_CUDA_DRIVER_MACHINE_ADDRESSSPACES_H
