// scale_blocks, for x in int8.
!Wide = tensor<?x?xf32>
#define OP @int8_scale_blocks
#define ELEMENT i8
#define WIDEN_ELEMENT(x) arith.sitofp x : i8 to f32
#include "scale_blocks.inc"
