// Each rank holds some columns of x, and multiplies its rows of all of them.
#include "types.inc"

#define RESULTS                                                                \
  (!Matrix {mc2.shard = 0},                                                    \
   !Matrix {mc2.name = "exchanged", mc2.shard = 0, mc2.optional})
#define DEAL_OUT_AND_MULTIPLY                                                  \
  %rows = mc2.all_to_all split_rows %x across(%comm) : !Matrix -> !Matrix      \
  %y = mc2.matmul %rows, %w bias(%bias : !Vector) : !Matrix, !Matrix -> !Matrix \
  return %y, %rows : !Matrix, !Matrix

func.func @all_to_all_matmul(
    %comm: !mc2.comm,
    %x: !Matrix {mc2.shard = 1, mc2.batch = 0},
    %w: !Matrix,
    %bias: !Vector {OPTIONAL_TERM}) -> RESULTS {
  DEAL_OUT_AND_MULTIPLY
}

// Each rank has weights and a bias of its own.
func.func @all_to_all_matmul_per_rank(
    %comm: !mc2.comm,
    %x: !Matrix {mc2.shard = 1, mc2.batch = 0},
    %w: !Matrix {mc2.per_rank},
    %bias: !Vector {mc2.per_rank, OPTIONAL_TERM}) -> RESULTS {
  DEAL_OUT_AND_MULTIPLY
}
