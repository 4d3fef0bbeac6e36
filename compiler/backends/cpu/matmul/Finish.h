// The last step of a matmul or a join.
#ifndef MC2_COMPILER_BACKENDS_CPU_MATMUL_FINISH_H
#define MC2_COMPILER_BACKENDS_CPU_MATMUL_FINISH_H

#include "compiler/backends/cpu/CpuEmitter.h"

namespace mc2::cpu {

/// The last step of a reduction: sums, with extras, become results.
struct Finish {
  static Finish of(CpuEmitter &b, mlir::Region &region, mlir::ValueRange extras,
                   mlir::ValueRange outs);

  struct Extra {
    Rows rows;
    /// Otherwise it has one element for each row.
    bool hasColumns = true;
  };
  mlir::Region *region;
  llvm::SmallVector<Extra> extras;
  llvm::SmallVector<Rows> outs;

  /// Finishes `columns` sums into `row` of the results, from `column` on.
  void emit(CpuEmitter &b, Pointer sums, Index row, Index column,
            Index columns) const;
};

} // namespace mc2::cpu

#endif // MC2_COMPILER_BACKENDS_CPU_MATMUL_FINISH_H
