#include "widen.inc"
#define OP @scale_blocks
#define ELEMENT !T
#define WIDEN_ELEMENT WIDEN
#include "scale_blocks.inc"
