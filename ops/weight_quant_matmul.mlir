// matmul on int8 or int4 weights.
#include "types.inc"

func.func @weight_quant_matmul(
    %x: !Matrix {mc2.batch = 0},
    %w: !Codes {mc2.shard = 1},
    %scale: !Matrix {mc2.shard = 1},
    %offset: !Matrix {mc2.shard = 1, OPTIONAL_TERM},
    GROUPS,
    %bias: !Vector {mc2.shard = 0, OPTIONAL_TERM},
    %residual: !Matrix {mc2.shard = 1, OPTIONAL_TERM})
    -> (!Matrix {mc2.shard = 1}) {
  DEQUANTIZE
  %y = mc2.matmul %x, %weights bias(%bias : !Vector) residual(%residual : !Matrix)
      : !Matrix, !Matrix -> !Matrix
  return %y : !Matrix
}
