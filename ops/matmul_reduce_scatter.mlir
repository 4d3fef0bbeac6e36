// Each rank holds a run of K, and gets its share of the rows of y.
#include "types.inc"

func.func @matmul_reduce_scatter(
    %comm: !mc2.comm,
    %x: !Matrix {mc2.shard = 1},
    %w: !Matrix {mc2.shard = 0},
    %bias: !Vector {OPTIONAL_TERM},
    %residual: !Matrix {mc2.shard = 0, OPTIONAL_TERM})
    -> (!Matrix {mc2.shard = 0}) {
  %y = mc2.matmul_reduce_scatter %x, %w
      bias(%bias : !Vector) residual(%residual : !Matrix) across(%comm)
      : !Matrix, !Matrix -> !Matrix
  return %y : !Matrix
}
