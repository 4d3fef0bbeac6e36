// The scalar ops whose bits are the same on every CPU.
#ifndef MC2_DIALECTS_MC2_SCALAROPS_H
#define MC2_DIALECTS_MC2_SCALAROPS_H

#include "abi/ElementTypes.h"

#include "mlir/IR/Operation.h"

namespace mc2 {

/// The types of the elements of a kernel's tensors.
bool isElementType(mlir::Type type);

/// Returns what the runtime stores an element as. A truth value takes a byte.
mc2_dtype toDType(mlir::Type type);

int64_t getElementBytes(mlir::Type type);

/// Whether `op` is of a kind that IEEE 754 or integer arithmetic defines.
bool isExactKind(mlir::Operation *op);

/// Whether an operand or a result is of f64, or has such elements.
bool usesF64(mlir::Operation *op);

/// Whether `op` is one of the few that the contract also defines on f64.
bool isExactInF64(mlir::Operation *op);

bool isDivision(mlir::Operation *op);

/// Reports an error for an op in a region of an ordered op that has no code, or
/// whose bits could differ between CPUs.
mlir::LogicalResult verifyElementwise(mlir::Region &region);

/// Whether the region needs nothing but its arguments, scalars from outside and
/// arithmetic that cannot fail.
bool isPlainArithmetic(mlir::Region &region);

} // namespace mc2

#endif // MC2_DIALECTS_MC2_SCALAROPS_H
