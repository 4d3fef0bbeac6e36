// The exact product of int8 activations and weights, scaled.
#include "types.inc"

func.func @int8_matmul(
    %x: !Codes {mc2.batch = 0},
    %w: !Codes {mc2.shard = 1},
    %scale: !Scales {mc2.shard = 0},
    %token_scale: !Scales {OPTIONAL_FACTOR},
    %bias: !Sums {mc2.shard = 0, mc2.default = 0},
    %residual: !Matrix {mc2.shard = 1, OPTIONAL_TERM})
    -> (!Matrix {mc2.shard = 1}) {
  %y = mc2.int8_matmul %x, %w INT8_OPERANDS(%token_scale)
      residual(%residual : !Matrix) : !Codes, !Codes -> !Matrix
  return %y : !Matrix
}
