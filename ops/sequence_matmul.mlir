// y[b] = x[b] @ w[b] in one ascending chain, so that zeros at either end of the
// sum, such as padding's, change nothing.
#include "types.inc"
!Matrices = tensor<?x?x?x!T>

func.func @sequence_matmul(
    %x: !Matrices {mc2.shard = 0, mc2.batch = [0, 1], mc2.sequence = 2},
    %w: !Matrices {mc2.shard = 0}) -> (!Matrices {mc2.shard = 0}) {
  %y = mc2.batch_matmul %x, %w : !Matrices, !Matrices -> !Matrices
  return %y : !Matrices
}
