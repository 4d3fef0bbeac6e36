// What callers see of a kernel: its parameters and how their sizes relate.
#ifndef MC2_COMPILER_TRANSFORMS_KERNELSIGNATURE_H
#define MC2_COMPILER_TRANSFORMS_KERNELSIGNATURE_H

#include "compiler/analysis/SizeAnalysis.h"

namespace mc2 {

/// Reports an error unless `function` can be called through the kernel ABI.
mlir::LogicalResult verifyKernelInterface(mlir::func::FuncOp function);

/// If `argument` is only the right operand of one matmul, and so may be
/// packed, the axis that it shares with the result. That matmul may be
/// grouped.
std::optional<int64_t> findColumnAxis(mlir::BlockArgument argument);

/// Whether a result takes the memory of an argument, by the kernel's entry.
bool worksInPlace(mlir::DictionaryAttr kernel);

/// The kernel's entry in the manifest, without its variants.
mlir::DictionaryAttr describeKernel(mlir::func::FuncOp function,
                                    const SizeAnalysis &sizes);

} // namespace mc2

#endif // MC2_COMPILER_TRANSFORMS_KERNELSIGNATURE_H
