#include "runtime/support/Hash.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

uint64_t mc2::runtime::hashOf(std::span<const std::byte> bytes, uint64_t seed) {
  return XXH3_64bits_withSeed(bytes.data(), bytes.size(), seed);
}
