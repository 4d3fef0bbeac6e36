// quantize_tokens, for a result in e4m3.
#define OP @quantize_tokens_fp8
#define CODE f8E4M3FN
#define LARGEST 448.0
#define ROUND %code = arith.truncf %steps : f32 to CODE
#include "quantize_tokens.inc"
