// `matmul` in the order for tensor cores.
#define MC2_SKIP_F32 1
#include "types.inc"

func.func @tensor_core_matmul(
    %x: !Matrix,
    %w: !Matrix {mc2.shard = 1},
    %bias: !Vector {mc2.shard = 0, OPTIONAL_TERM},
    %residual: !Matrix {mc2.shard = 1, OPTIONAL_TERM})
    -> (!Matrix {mc2.shard = 1}) {
  %y = mc2.matmul %x, %w bias(%bias : !Vector) residual(%residual : !Matrix)
      order(#mc2.tensor_cores) : !Matrix, !Matrix -> !Matrix
  return %y : !Matrix
}
