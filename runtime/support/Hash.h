// A fast hash that is the same on every host. It detects mistakes, not attacks.
#ifndef MC2_RUNTIME_SUPPORT_HASH_H
#define MC2_RUNTIME_SUPPORT_HASH_H

#include <cstdint>
#include <span>

namespace mc2::runtime {

/// Pass an earlier result as `seed` to continue it.
uint64_t hashOf(std::span<const std::byte> bytes, uint64_t seed = 0);

} // namespace mc2::runtime

#endif // MC2_RUNTIME_SUPPORT_HASH_H
