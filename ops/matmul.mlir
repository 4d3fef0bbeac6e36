// y = x @ w + bias + residual. On several ranks, each takes some columns.
#include "types.inc"

func.func @matmul(
    %x: !Matrix,
    %w: !Matrix {mc2.shard = 1},
    %bias: !Vector {mc2.shard = 0, OPTIONAL_TERM},
    %residual: !Matrix {mc2.shard = 1, OPTIONAL_TERM})
    -> (!Matrix {mc2.shard = 1}) {
  %y = mc2.matmul %x, %w bias(%bias : !Vector) residual(%residual : !Matrix)
      : !Matrix, !Matrix -> !Matrix
  return %y : !Matrix
}
