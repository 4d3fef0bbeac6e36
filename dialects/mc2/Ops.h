// The mc2 dialect.
#ifndef MC2_DIALECTS_MC2_OPS_H
#define MC2_DIALECTS_MC2_OPS_H

#include "dialects/mc2/Access.h"

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/Dialect.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/Interfaces/DestinationStyleOpInterface.h"
#include "mlir/Interfaces/InferTypeOpInterface.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

#include "dialects/mc2/Dialect.h.inc"
#include "dialects/mc2/Enums.h.inc"

#define GET_ATTRDEF_CLASSES
#include "dialects/mc2/Attributes.h.inc"

#define GET_TYPEDEF_CLASSES
#include "dialects/mc2/Types.h.inc"

#define GET_OP_CLASSES
#include "dialects/mc2/Ops.h.inc"

namespace mc2 {

/// The leaf of the matmul tree in version 1 of the numerics contract.
inline constexpr int64_t matmulLeaf = 128;

} // namespace mc2

#endif // MC2_DIALECTS_MC2_OPS_H
