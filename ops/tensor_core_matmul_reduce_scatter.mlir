// `matmul_reduce_scatter` in the order for tensor cores.
#define MC2_SKIP_F32 1
#include "types.inc"

func.func @tensor_core_matmul_reduce_scatter(
    %comm: !mc2.comm,
    %x: !Matrix {mc2.shard = 1},
    %w: !Matrix {mc2.shard = 0},
    %bias: !Vector {OPTIONAL_TERM},
    %residual: !Matrix {mc2.shard = 0, OPTIONAL_TERM})
    -> (!Matrix {mc2.shard = 0}) {
  %y = mc2.matmul_reduce_scatter %x, %w
      bias(%bias : !Vector) residual(%residual : !Matrix)
      order(#mc2.tensor_cores) across(%comm)
      : !Matrix, !Matrix -> !Matrix
  return %y : !Matrix
}
