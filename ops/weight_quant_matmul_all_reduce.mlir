// matmul_all_reduce on int8 or int4 weights.
#include "types.inc"

func.func @weight_quant_matmul_all_reduce(
    %comm: !mc2.comm,
    %x: !Matrix {mc2.shard = 1, mc2.batch = 0},
    %w: !Codes {mc2.shard = 0},
    %scale: !Matrix,
    %offset: !Matrix {OPTIONAL_TERM},
    GROUPS,
    %bias: !Vector {OPTIONAL_TERM},
    %residual: !Matrix {OPTIONAL_TERM}) -> !Matrix {
  DEQUANTIZE
  %y = mc2.matmul_all_reduce %x, %weights
      bias(%bias : !Vector) residual(%residual : !Matrix) across(%comm)
      : !Matrix, !Matrix -> !Matrix
  return %y : !Matrix
}
