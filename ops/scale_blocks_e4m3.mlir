// scale_blocks, for x in e4m3.
!Wide = tensor<?x?xf32>
#define OP @scale_blocks
#define ELEMENT f8E4M3FN
#define WIDEN_ELEMENT(x) arith.extf x : ELEMENT to f32
#include "scale_blocks.inc"
