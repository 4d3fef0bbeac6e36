// The part of torch-mlir's tm_tensor dialect that mc2 reads.
#ifndef MC2_DIALECTS_TM_TENSOR_OPS_H
#define MC2_DIALECTS_TM_TENSOR_OPS_H

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/Dialect.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

#include "dialects/tm_tensor/Dialect.h.inc"

#define GET_OP_CLASSES
#include "dialects/tm_tensor/Ops.h.inc"

#endif // MC2_DIALECTS_TM_TENSOR_OPS_H
