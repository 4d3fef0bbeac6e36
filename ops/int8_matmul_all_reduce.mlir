// matmul_all_reduce on int8 activations and weights.
#include "types.inc"

// The ranks have the same scales and bias, and add up their integers.
func.func @int8_matmul_all_reduce(
    %comm: !mc2.comm,
    %x: !Codes {mc2.shard = 1, mc2.batch = 0},
    %w: !Codes {mc2.shard = 0},
    %scale: !Scales,
    %token_scale: !Scales {OPTIONAL_FACTOR},
    %bias: !Sums {mc2.default = 0},
    %residual: !Matrix {OPTIONAL_TERM}) -> !Matrix {
  %y = mc2.int8_matmul %x, %w INT8_OPERANDS(%token_scale)
      residual(%residual : !Matrix) across(%comm, all_reduce)
      : !Codes, !Codes -> !Matrix
  return %y : !Matrix
}

// Each rank has its own, which ties the result to the split.
func.func @int8_matmul_all_reduce_per_rank(
    %comm: !mc2.comm,
    %x: !Codes {mc2.shard = 1, mc2.batch = 0},
    %w: !Codes {mc2.shard = 0},
    %scale: !Scales {mc2.per_rank},
    %token_scale: !Scales {mc2.per_rank, OPTIONAL_FACTOR},
    %bias: !Sums {mc2.per_rank, mc2.default = 0},
    %residual: !Matrix {OPTIONAL_TERM}) -> !Matrix {
  %own = mc2.int8_matmul %x, %w INT8_OPERANDS(%token_scale)
      : !Codes, !Codes -> !Wide
  %sum = mc2.all_reduce %own across(%comm) {mc2.meant} : !Wide -> !Wide
  ADD_RESIDUAL
  return %y : !Matrix
}
