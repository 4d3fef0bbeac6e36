// all_gather_matmul on int8 or int4 weights.
#include "types.inc"

func.func @weight_quant_all_gather_matmul(
    %comm: !mc2.comm,
    %x: !Matrix {mc2.shard = 0, mc2.batch = 0},
    %w: !Codes {mc2.shard = 1},
    %scale: !Matrix {mc2.shard = 1},
    %offset: !Matrix {mc2.shard = 1, OPTIONAL_TERM},
    GROUPS,
    %bias: !Vector {mc2.shard = 0, OPTIONAL_TERM},
    %residual: !Matrix {mc2.shard = 1, OPTIONAL_TERM})
    -> (!Matrix {mc2.shard = 1},
        !Matrix {mc2.name = "gathered", mc2.optional}) {
  DEQUANTIZE
  %y, %gathered = mc2.all_gather_matmul %x, %weights
      bias(%bias : !Vector) residual(%residual : !Matrix) across(%comm)
      : !Matrix, !Matrix -> !Matrix, !Matrix
  return %y, %gathered : !Matrix, !Matrix
}
