// One row of f32 times a matrix that is read where it lies. For a single row,
// packing the matrix would take longer than the product.
#ifndef MC2_COMPILER_BACKENDS_CPU_ATTENTION_VECTORMATRIX_H
#define MC2_COMPILER_BACKENDS_CPU_ATTENTION_VECTORMATRIX_H

#include "compiler/backends/cpu/CpuEmitter.h"

namespace mc2::cpu {

/// Continues the chains in `sums` with `row[i] * matrix[i]`, for i below
/// `count`.
void addScaledRows(CpuEmitter &b, Pointer row, const Rows &matrix, Index count,
                   Index columns, Pointer sums);

} // namespace mc2::cpu

#endif // MC2_COMPILER_BACKENDS_CPU_ATTENTION_VECTORMATRIX_H
