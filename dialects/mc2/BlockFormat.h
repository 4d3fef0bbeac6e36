// The layout of weights that are quantised in blocks. See `mc2.block_matmul`.
#ifndef MC2_DIALECTS_MC2_BLOCKFORMAT_H
#define MC2_DIALECTS_MC2_BLOCKFORMAT_H

#include <cstdint>

namespace mc2::blocks {

/// So many terms share a scale, and so many columns make a panel.
inline constexpr int64_t terms = 32, columns = 16;
/// So many terms of a column lie side by side, as dot products of bytes take
/// them.
inline constexpr int64_t quad = 4;

/// Returns the size of a panel's block.
constexpr int64_t bytesFor(int64_t bits) { return terms * columns * bits / 8; }

} // namespace mc2::blocks

#endif // MC2_DIALECTS_MC2_BLOCKFORMAT_H
