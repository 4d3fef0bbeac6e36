// The mc2k dialect.
#ifndef MC2_DIALECTS_MC2K_OPS_H
#define MC2_DIALECTS_MC2K_OPS_H

#include "dialects/mc2/Ops.h"

#include "dialects/mc2k/Dialect.h.inc"

#define GET_OP_CLASSES
#include "dialects/mc2k/Ops.h.inc"

#endif // MC2_DIALECTS_MC2K_OPS_H
