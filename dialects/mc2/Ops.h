// The mc2 dialect.
#ifndef MC2_DIALECTS_MC2_OPS_H
#define MC2_DIALECTS_MC2_OPS_H

#include "dialects/mc2/OrderedOpInterface.h"

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/Dialect.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/Interfaces/DestinationStyleOpInterface.h"
#include "mlir/Interfaces/InferTypeOpInterface.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

namespace mc2 {

/// Returns f32, or for a vector one of f32 with as many lanes.
mlir::Type withF32(mlir::Type type);

/// A reduction's initial value is written `0.0`, or `i32 0`.
mlir::ParseResult parseInit(mlir::OpAsmParser &parser, mlir::TypedAttr &init);
void printInit(mlir::OpAsmPrinter &printer, mlir::Operation *,
               mlir::TypedAttr init);

} // namespace mc2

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

/// Returns the `leaf` by which the kernel ABI names an order that has plans.
int64_t getAbiLeaf(mlir::Attribute tree);

} // namespace mc2

#endif // MC2_DIALECTS_MC2_OPS_H
