// Weights that are integers with scales: how they are packed and decoded.
#ifndef MC2_COMPILER_TARGET_QUANTIZED_H
#define MC2_COMPILER_TARGET_QUANTIZED_H

#include "compiler/support/Matrices.h"
#include "compiler/target/Packing.h"

namespace mc2 {

/// See `mc2.dequantize`.
struct Scales {
  static Scales of(CpuEmitter &b, DecodeOp op);

  Rows scale, offset;
  /// Never 0.
  Index group;
  Index firstRow;
};

/// Rows of a panel of integers. In a row of 4-bit ones, each byte holds a
/// column of the left half in its low bits, and one of the right half in its
/// high bits.
struct Codes {
  /// Runs `body` on each row's number, its vectors in f32, and what is carried.
  Values
  fold(CpuEmitter &b, Index rows, const Values &initial,
       llvm::function_ref<Values(Index, const Values &, Values)> body) const;
  /// Into the rows of a panel of f32.
  void decodeInto(CpuEmitter &b, Index rows, Pointer decoded) const;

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

/// Like definePacker. If all the integers fit in 4 bits, it uses no more: the
/// second half of the buffer is then never touched. The first header says
/// which.
mlir::StringAttr defineCodePacker(CpuEmitter &b, llvm::StringRef name,
                                  mlir::MemRefType type);

void requireScalesFit(CpuEmitter &b, DecodeOp op);
/// Stores all weights, for readers that cannot decode them.
void emitDecoding(CpuEmitter &b, DecodeOp op);

} // namespace mc2

#endif // MC2_COMPILER_TARGET_QUANTIZED_H
