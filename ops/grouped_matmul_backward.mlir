// The gradient of the weights of grouped_matmul. Each group's is the matmul of
// its rows of x, transposed, and of g. `ends` has the row after each group.
#include "types.inc"

func.func @grouped_matmul_backward(
    %x: !Matrix {mc2.batch = []}, %g: !Matrix {mc2.shard = 1}, %ends: !Counts)
    -> (!Experts {mc2.shard = 2}) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %groups = tensor.dim %ends, %c0 : !Counts
  %k = tensor.dim %x, %c1 : !Matrix
  %n = tensor.dim %g, %c1 : !Matrix
  %room = tensor.empty(%groups, %k, %n) : !Experts
  %y:2 = scf.for %group = %c0 to %groups step %c1
      iter_args(%all = %room, %begin = %c0) -> (!Experts, index) {
    %given = tensor.extract %ends[%group] : !Counts
    %end = arith.index_cast %given : i64 to index
    %rows = arith.subi %end, %begin : index
    %own_x = tensor.extract_slice %x[%begin, 0] [%rows, %k] [1, 1]
        : !Matrix to !Matrix
    %own_g = tensor.extract_slice %g[%begin, 0] [%rows, %n] [1, 1]
        : !Matrix to !Matrix
    %upright = tensor.empty(%k, %rows) : !Matrix
    %lhs = linalg.transpose ins(%own_x : !Matrix) outs(%upright : !Matrix)
        permutation = [1, 0]
    %product = mc2.matmul %lhs, %own_g : !Matrix, !Matrix -> !Matrix
    %next = tensor.insert_slice %product into %all[%group, 0, 0] [1, %k, %n]
        [1, 1, 1] : !Matrix into !Experts
    scf.yield %next, %end : !Experts, index
  }
  return %y#0 : !Experts
}
