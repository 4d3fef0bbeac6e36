// The right operand of a matmul, as the caller gave it and as it is packed.
#ifndef MC2_COMPILER_BACKENDS_COMMON_WEIGHTS_H
#define MC2_COMPILER_BACKENDS_COMMON_WEIGHTS_H

#include "compiler/builder/KernelEmitter.h"
#include "dialects/mc2k/Ops.h"

namespace mc2 {

/// A matrix of weights with any strides.
struct Weights {
  Weights(const Strided &matrix, bool transposed);
  /// Takes one matrix of a stack. A single matrix is its own stack.
  static Weights of(const Strided &stack, Index matrix, bool transposed);

  Pointer at(Index row, Index column) const {
    return first + row * rowStride + column * columnStride;
  }

  Pointer first;
  Index rows, columns;
  Index rowStride, columnStride;
};

/// See `mc2k.dequantize`.
struct Scales {
  template <typename Op>
  static Scales of(KernelEmitter &b, Op op) {
    return {b.inspect(op.getScale()).rows(), b.inspect(op.getOffset()).rows(),
            b.index(op.getGroup()), b.index(op.getFirstRow())};
  }

  Rows scale, offset;
  Index group, firstRow;
};

/// Returns weights in f32, before their rounding.
inline Lanes dequantize(const Lanes &codes, const Lanes &scale,
                        const Lanes &offset) {
  return (codes.to(scale.getElementType()) + offset) * scale;
}

/// Returns a weight in the type of the scales, as `mc2k.dequantize` has it.
Lanes dequantizeWeight(KernelEmitter &b, const Lanes &code,
                       const Scales &scales, Index row, Index column);

/// Packed weights are panels of so many columns, each behind a header. A
/// panel's rows are padded to a multiple of `rowGroup`. The runtime allocates
/// by this.
struct PanelShape {
  int64_t columns, rowGroup;
};

/// Emits the body of a packer, given the argument and the bytes to fill.
using Packer = llvm::function_ref<void(const Strided &, Pointer)>;

/// Returns the bytes that the caller has packed `op`'s weights into, or null.
/// If a caller can do that, this also defines the function that packs them, and
/// lists it for the manifest.
Pointer findPacked(KernelEmitter &b, kernel::MatmulOp op, PanelShape shape,
                   Packer pack);

} // namespace mc2

#endif // MC2_COMPILER_BACKENDS_COMMON_WEIGHTS_H
