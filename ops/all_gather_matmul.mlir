// Each rank holds some rows of x and some columns of w, and gets those columns
// of all rows of y.
#include "types.inc"

func.func @all_gather_matmul(
    %comm: !mc2.comm,
    %x: !Matrix {mc2.shard = 0},
    %w: !Matrix {mc2.shard = 1},
    %bias: !Vector {mc2.shard = 0, OPTIONAL_TERM},
    %residual: !Matrix {mc2.shard = 1, OPTIONAL_TERM})
    -> (!Matrix {mc2.shard = 1},
        !Matrix {mc2.name = "gathered", mc2.optional}) {
  %y, %gathered = mc2.all_gather_matmul %x, %w
      bias(%bias : !Vector) residual(%residual : !Matrix) across(%comm)
      : !Matrix, !Matrix -> !Matrix, !Matrix
  return %y, %gathered : !Matrix, !Matrix
}
