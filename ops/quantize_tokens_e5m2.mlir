// quantize_tokens, for a result in e5m2.
#define OP @quantize_tokens_fp8
#define CODE f8E5M2
#define LARGEST 57344.0
#define ROUND %code = arith.truncf %steps : f32 to CODE
#include "quantize_tokens.inc"
