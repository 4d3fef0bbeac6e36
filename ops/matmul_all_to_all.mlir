// Each rank multiplies its rows, and gets its columns of all ranks' products.
#include "types.inc"

#define MULTIPLY_AND_DEAL_OUT                                                  \
  %own = mc2.matmul %x, %w bias(%bias : !Vector) : !Matrix, !Matrix -> !Matrix \
  %y = mc2.all_to_all split_columns %own across(%comm) : !Matrix -> !Matrix    \
  return %y : !Matrix

func.func @matmul_all_to_all(
    %comm: !mc2.comm,
    %x: !Matrix {mc2.shard = 0, mc2.batch = 0},
    %w: !Matrix,
    %bias: !Vector {OPTIONAL_TERM}) -> (!Matrix {mc2.shard = 1}) {
  MULTIPLY_AND_DEAL_OUT
}

// Each rank has weights and a bias of its own.
func.func @matmul_all_to_all_per_rank(
    %comm: !mc2.comm,
    %x: !Matrix {mc2.shard = 0, mc2.batch = 0},
    %w: !Matrix {mc2.per_rank},
    %bias: !Vector {mc2.per_rank, OPTIONAL_TERM}) -> (!Matrix {mc2.shard = 1}) {
  MULTIPLY_AND_DEAL_OUT
}
