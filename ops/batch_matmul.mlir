// y[b] = x[b] @ w[b]. On several ranks, each takes some of the products.
#include "types.inc"
!Matrices = tensor<?x?x?x!T>

func.func @batch_matmul(
    %x: !Matrices {mc2.shard = 0, mc2.batch = [0, 1]},
    %w: !Matrices {mc2.shard = 0}) -> (!Matrices {mc2.shard = 0}) {
  %y = mc2.batch_matmul %x, %w : !Matrices, !Matrices -> !Matrices
  return %y : !Matrices
}
