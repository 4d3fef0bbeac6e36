// `matmul_all_reduce` in the order for tensor cores.
#define MC2_SKIP_F32 1
#include "types.inc"

func.func @tensor_core_matmul_all_reduce(
    %comm: !mc2.comm,
    %x: !Matrix {mc2.shard = 1},
    %w: !Matrix {mc2.shard = 0},
    %bias: !Vector {OPTIONAL_TERM},
    %residual: !Matrix {OPTIONAL_TERM}) -> !Matrix {
  %y = mc2.matmul_all_reduce %x, %w
      bias(%bias : !Vector) residual(%residual : !Matrix)
      order(#mc2.tensor_cores) across(%comm)
      : !Matrix, !Matrix -> !Matrix
  return %y : !Matrix
}
