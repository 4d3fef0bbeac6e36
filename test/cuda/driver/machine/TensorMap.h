// What the stand-in keeps in the 128 opaque bytes of a CUtensorMap, and the
// swizzle that copies and wgmmas share.
#ifndef MC2_TEST_CUDA_DRIVER_MACHINE_TENSORMAP_H
#define MC2_TEST_CUDA_DRIVER_MACHINE_TENSORMAP_H

#include <array>
#include <cstdint>

namespace standin {

struct TensorMap {
  static constexpr unsigned rank = 3, elementBytes = 4, alignment = 64;
  static constexpr uint64_t validTag = 0x70616D726F736E74;

  uint64_t tag = validTag;
  uint64_t address = 0;
  /// The innermost dimension comes first. Strides are in bytes.
  std::array<uint64_t, rank> sizes = {}, strides = {}, box = {};
  uint64_t isSwizzled = 0;
  std::array<uint64_t, 4> unused = {};
};
static_assert(sizeof(TensorMap) == 128);

/// The 128-byte swizzle permutes the eight chunks of a row by the row's number
/// among eight. Both are bits of the address in shared memory.
inline uint64_t swizzle(uint64_t address) {
  return address ^ (address >> 7 & 7) << 4;
}

} // namespace standin

#endif // MC2_TEST_CUDA_DRIVER_MACHINE_TENSORMAP_H
