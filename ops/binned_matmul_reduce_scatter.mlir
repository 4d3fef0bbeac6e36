// Each rank has a term as in binned_matmul, and the sum of its share of the rows.
// The terms travel, since they take 4 bytes where a sum takes 13. The new sum has
// memory of its own, so that the op can run again.
#include "binned.inc"
#include "widen.inc"
!Terms = tensor<?x?x?x!T>
#term = affine_map<(m, n, rank) -> (m, rank, n)>
#sum = affine_map<(m, n, rank) -> (m, n)>
#define SHARE {mc2.shard = 0, mc2.default = 0}

func.func @binned_matmul_reduce_scatter(
    %comm: !mc2.comm,
    %a: !Matrix {mc2.per_rank, mc2.batch = []}, %b: !Matrix {mc2.per_rank},
    %level: !Levels SHARE, %high: !Digits SHARE, %middle: !Digits SHARE,
    %low: !Digits SHARE)
    -> (!Levels ROWS, !Digits ROWS, !Digits ROWS, !Digits ROWS) {
  MULTIPLY_TRANSPOSED
  %all = mc2.all_to_all split_rows %product across(%comm) : !Matrix -> !Matrix
  %share = tensor.dim %all, %c0 : !Matrix
  %width = tensor.dim %all, %c1 : !Matrix
  %divisor = arith.maxsi %k, %c1 : index
  %ranks = arith.divui %width, %divisor : index
  %terms = tensor.expand_shape %all [[0], [1, 2]]
      output_shape [%share, %ranks, %k] : !Matrix into !Terms
  // The proof cannot see that neither the order nor the split of these matters.
  %y:4 = linalg.generic {indexing_maps = [#term, #sum, #sum, #sum, #sum],
                         iterator_types = ["parallel", "parallel", "reduction"]}
      ins(%terms : !Terms) outs(%level, %high, %middle, %low : STATE_TYPES)
      attrs = {mc2.meant} {
  ^bb0(%narrow: !T, %own: i8, %h: i32, %m: i32, %l: i32):
    %term = WIDEN(%narrow)
    ADD(%term)
  } -> (STATE_TYPES)
  return %y#0, %y#1, %y#2, %y#3 : STATE_TYPES
}
