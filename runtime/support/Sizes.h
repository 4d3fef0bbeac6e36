// Arithmetic on sizes.
#ifndef MC2_RUNTIME_SUPPORT_SIZES_H
#define MC2_RUNTIME_SUPPORT_SIZES_H

#include <cstdint>

namespace mc2::runtime {

inline constexpr int64_t pageBytes = 4096;
/// More than any address space holds, and far from overflow.
inline constexpr int64_t maxElements = int64_t{1} << 48;

constexpr int64_t ceilDiv(int64_t size, int64_t divisor) {
  return (size + divisor - 1) / divisor;
}

constexpr int64_t roundUp(int64_t size, int64_t multiple) {
  return ceilDiv(size, multiple) * multiple;
}

/// The size of part `index` of `parts`; the first parts take one more.
constexpr int64_t evenShare(int64_t size, int64_t parts, int64_t index) {
  return size / parts + (index < size % parts ? 1 : 0);
}

} // namespace mc2::runtime

#endif // MC2_RUNTIME_SUPPORT_SIZES_H
