// Exact products of int8 matrices. Four terms share a 32-bit word, and steps
// count words. The CPUs' instructions want one side unsigned, so weights are
// packed with 128 added, and each row of the left operand brings a correction.
// Sums may wrap on the way; the whole is right whenever it fits.
#ifndef MC2_COMPILER_BACKENDS_CPU_MATMUL_INT8_H
#define MC2_COMPILER_BACKENDS_CPU_MATMUL_INT8_H

#include "compiler/backends/cpu/matmul/Packing.h"

namespace mc2::cpu {

inline constexpr int64_t termsPerWord = 4;

/// A packed row of a step: its words, then its correction.
inline constexpr int64_t correctionWord = MC2_MAX_STEP;
inline constexpr int64_t quadPitch = MC2_MAX_STEP + 16;

/// Packs terms [begin, end) of each row.
void packQuads(CpuEmitter &b, const LhsRows &lhs, Index begin, Index end,
               Pointer packed);

/// Widens 16-bit lanes, multiplies them, and adds neighbours. On x86 that is
/// one instruction.
Lanes multiplyPairs(CpuEmitter &b, const Lanes &left, const Lanes &right);
/// The same for the unsigned bytes of `weights` and the signed ones of `terms`,
/// on a target with `bytePairs`. It saturates if weights have all 8 bits.
Lanes multiplyBytePairs(CpuEmitter &b, const Lanes &weights,
                        const Lanes &terms);

/// `sum` plus the four products in each word.
mlir::Value addQuads(CpuEmitter &b, mlir::Value sum, mlir::Value weights,
                     mlir::Value terms);
/// The same in one instruction, for a target with `int8Dot`.
mlir::Value addQuadsByDot(CpuEmitter &b, mlir::Value sum, mlir::Value weights,
                          mlir::Value terms);

} // namespace mc2::cpu

#endif // MC2_COMPILER_BACKENDS_CPU_MATMUL_INT8_H
