// When the bf16 dot product instruction gives the bits of two f32 FMAs.
//
// It flushes subnormals, so none may arise. Every product is a multiple of
// 2^(e + f - 14), where e and f are the smallest exponents of the operands, and
// so is every sum of a chain that starts at zero. That must be a normal number.
#ifndef MC2_COMPILER_BACKENDS_CPU_MATMUL_BF16DOT_H
#define MC2_COMPILER_BACKENDS_CPU_MATMUL_BF16DOT_H

#include "compiler/backends/cpu/CpuEmitter.h"

namespace mc2::cpu {

/// Whether `step` is a plain FMA of widened bf16 values, starting from +0.
bool isBf16Dot(mlir::Region &step, mlir::FloatAttr init);

/// Finds the smallest exponent among vectors of bf16 bits, ignoring zeros. Its
/// state is meant to be carried through loops.
class ExponentFloor {
public:
  explicit ExponentFloor(CpuEmitter &b) : b(b) {}

  int64_t getLanes() const { return 2 * b.lanes; }
  Values start();
  Values update(mlir::ValueRange state, mlir::Value bits);
  /// After a subnormal, an infinity or a NaN, it is too low for any partner.
  Index finish(mlir::ValueRange state);

private:
  CpuEmitter &b;
};

/// Whether operands with these floors may use the instruction.
mlir::Value isDotExact(Index lhsFloor, Index rhsFloor);

} // namespace mc2::cpu

#endif // MC2_COMPILER_BACKENDS_CPU_MATMUL_BF16DOT_H
