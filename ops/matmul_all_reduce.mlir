// Each rank holds a run of K, and gets all of y.
#include "types.inc"

func.func @matmul_all_reduce(
    %comm: !mc2.comm,
    %x: !Matrix {mc2.shard = 1},
    %w: !Matrix {mc2.shard = 0},
    %bias: !Vector {OPTIONAL_TERM},
    %residual: !Matrix {OPTIONAL_TERM}) -> !Matrix {
  %y = mc2.matmul_all_reduce %x, %w
      bias(%bias : !Vector) residual(%residual : !Matrix) across(%comm)
      : !Matrix, !Matrix -> !Matrix
  return %y : !Matrix
}
