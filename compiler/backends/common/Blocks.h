// The arithmetic of `mc2.block_matmul`, for all back ends.
#ifndef MC2_COMPILER_BACKENDS_COMMON_BLOCKS_H
#define MC2_COMPILER_BACKENDS_COMMON_BLOCKS_H

#include "compiler/builder/KernelEmitter.h"
#include "dialects/mc2/BlockFormat.h"
#include "dialects/mc2k/Ops.h"

namespace mc2::blocks {

/// Returns the larger magnitude, or a NaN if either is one.
Lanes largerMagnitude(const Lanes &peak, const Lanes &x);
/// Returns the scale of a block of x whose largest magnitude is `peak`.
inline Lanes scaleFor(const Lanes &peak) { return peak / 127; }
/// Returns the integers that stand for `x`, as i32.
Lanes quantize(const Lanes &x, const Lanes &scale);
/// Adds a block's exact sum of products to the running sum.
inline Lanes addBlock(const Lanes &sum, const Lanes &products,
                      const Lanes &xScale, const Lanes &weightScale) {
  return fma(products.to(sum.getElementType()), xScale * weightScale, sum);
}
/// Adds the bias, rounds, and stores `sum` from that column of a panel on.
void finish(KernelEmitter &b, kernel::BlockMatmulOp op, const Lanes &sum,
            Index row, Index panel, Index column);

/// Computes one element of the result from the operands as they lie. Columns
/// count through the panels.
void emitElement(KernelEmitter &b, kernel::BlockMatmulOp op, Index row,
                 Index column);

} // namespace mc2::blocks

#endif // MC2_COMPILER_BACKENDS_COMMON_BLOCKS_H
