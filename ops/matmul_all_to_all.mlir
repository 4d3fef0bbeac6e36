// Each rank multiplies its rows, and gets its columns of all ranks' products.
#include "types.inc"

func.func @matmul_all_to_all(
    %comm: !mc2.comm,
    %x: !Matrix {mc2.shard = 0, mc2.batch = 0},
    %w: !Matrix,
    %bias: !Vector {OPTIONAL_TERM}) -> (!Matrix {mc2.shard = 1}) {
  %own = mc2.matmul %x, %w bias(%bias : !Vector) : !Matrix, !Matrix -> !Matrix
  %y = mc2.all_to_all split_columns %own across(%comm) : !Matrix -> !Matrix
  return %y : !Matrix
}
