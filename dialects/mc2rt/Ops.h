// The mc2rt dialect.
#ifndef MC2_DIALECTS_MC2RT_OPS_H
#define MC2_DIALECTS_MC2RT_OPS_H

#include "dialects/mc2/Ops.h"

#include "mlir/Dialect/LLVMIR/LLVMTypes.h"

#include "dialects/mc2rt/Dialect.h.inc"
#include "dialects/mc2rt/Enums.h.inc"

#define GET_TYPEDEF_CLASSES
#include "dialects/mc2rt/Types.h.inc"

#define GET_OP_CLASSES
#include "dialects/mc2rt/Ops.h.inc"

#endif // MC2_DIALECTS_MC2RT_OPS_H
