// Rounds each row to int8, with a scale that takes its largest magnitude to 127.
#define OP @quantize_tokens
#define CODE i8
#define LARGEST 127.0
#define ROUND                                                                  \
  %nearest = math.roundeven %steps : f32                                       \
  %code = arith.fptosi %nearest : f32 to i8
#include "quantize_tokens.inc"
