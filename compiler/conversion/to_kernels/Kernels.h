// The parts of mc2-form-kernels.
#ifndef MC2_COMPILER_CONVERSION_TO_KERNELS_KERNELS_H
#define MC2_COMPILER_CONVERSION_TO_KERNELS_KERNELS_H

#include "dialects/mc2k/Ops.h"

#include "mlir/IR/PatternMatch.h"

namespace mc2 {

/// Makes an `mc2k.matmul` of each reduction that is one.
void populateMatmulPatterns(mlir::RewritePatternSet &patterns);

/// Makes kernels of the ops that end in `_into`, and of copies.
void populateLayerKernelPatterns(mlir::RewritePatternSet &patterns);

/// Where only matmuls read an `mc2k.dequantize`, has them do its work, so that
/// the weights are never stored.
void foldIntoMatmuls(kernel::DequantizeOp op);

/// Where a map with several results is all that reads a matmul, makes it a part
/// of the matmul's last step. `mc2.reduce` has only one result.
void foldMapIntoFinish(kernel::MatmulOp op);

/// Puts each map and each remaining reduction into an `mc2k.rows`, together
/// with those that it passes rows on to.
void groupRows(mlir::Operation *root);

} // namespace mc2

#endif // MC2_COMPILER_CONVERSION_TO_KERNELS_KERNELS_H
