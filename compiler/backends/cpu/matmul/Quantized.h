// Weights that are integers with scales: how they are packed and dequantised.
#ifndef MC2_COMPILER_BACKENDS_CPU_MATMUL_QUANTIZED_H
#define MC2_COMPILER_BACKENDS_CPU_MATMUL_QUANTIZED_H

#include "compiler/backends/cpu/matmul/Packing.h"
#include "compiler/builder/Matrices.h"

namespace mc2::cpu {

/// Rows of a panel of integers. In a row of 4-bit ones, each byte holds a
/// column of the left half in its low bits, and one of the right half in its
/// high bits.
struct Codes {
  /// Runs `body` on each row's number, its vectors in f32, and what is carried.
  Values
  fold(CpuEmitter &b, Index rows, const Values &initial,
       llvm::function_ref<Values(Index, const Values &, Values)> body) const;
  /// Into the rows of a panel of f32.
  void dequantizeInto(CpuEmitter &b, Index rows, Pointer dequantized) const;

  /// For passing them to another function.
  Values toValues(CpuEmitter &b) const;
  Codes withValues(CpuEmitter &b, mlir::ValueRange values) const;

  int64_t bits;
  Pointer first;
  /// From the panel's first column on, and for these rows.
  Scales scales;
  /// How many of the panel's columns exist.
  Index columns;
};

/// Emits `body` for each width that the codes in `window`, a step of a panel,
/// can have. If `packed` is null, they are first copied into `scratch`.
void withCodes(CpuEmitter &b, const Weights &weights, Pointer packed,
               const Scales &scales, const Window &window, Pointer scratch,
               llvm::function_ref<void(const Codes &)> body);

/// Like packWeights. If all the integers fit in 4 bits, it uses no more: the
/// second half of the buffer is then never touched. The first header says
/// which.
void packCodes(CpuEmitter &b, const Weights &weights, Pointer packed);

void emitDequantize(CpuEmitter &b, kernel::DequantizeOp op);

} // namespace mc2::cpu

#endif // MC2_COMPILER_BACKENDS_CPU_MATMUL_QUANTIZED_H
