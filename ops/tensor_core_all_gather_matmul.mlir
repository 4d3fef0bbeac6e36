// `all_gather_matmul` in the order for tensor cores.
#define MC2_SKIP_F32 1
#include "types.inc"

func.func @tensor_core_all_gather_matmul(
    %comm: !mc2.comm,
    %x: !Matrix {mc2.shard = 0},
    %w: !Matrix {mc2.shard = 1},
    %bias: !Vector {mc2.shard = 0, OPTIONAL_TERM},
    %residual: !Matrix {mc2.shard = 1, OPTIONAL_TERM})
    -> (!Matrix {mc2.shard = 1},
        !Matrix {mc2.name = "gathered", mc2.optional}) {
  %y, %gathered = mc2.all_gather_matmul %x, %w
      bias(%bias : !Vector) residual(%residual : !Matrix)
      order(#mc2.tensor_cores) across(%comm)
      : !Matrix, !Matrix -> !Matrix, !Matrix
  return %y, %gathered : !Matrix, !Matrix
}
