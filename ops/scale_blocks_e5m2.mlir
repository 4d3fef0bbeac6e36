// scale_blocks, for x in e5m2.
!Wide = tensor<?x?xf32>
#define OP @scale_blocks
#define ELEMENT f8E5M2
#define WIDEN_ELEMENT(x) arith.extf x : ELEMENT to f32
#include "scale_blocks.inc"
