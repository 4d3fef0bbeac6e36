// Adds each token's gradient to the row that it was looked up in, in ascending
// order.
#include "backward.inc"

func.func @embedding_backward(
    %g: TOKENS, %ids: tensor<?x1xi64>, %rows: i64) -> !Matrix {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %zero = arith.constant 0.0 : f32
  %count = arith.index_cast %rows : i64 to index
  %width = tensor.dim %g, %c1 : !Matrix
  %zeros = tensor.splat %zero[%count, %width] : !Matrix
  %y = tm_tensor.scatter {dimension_map = array<i64: 0>} unique_indices(false)
      ins(%g, %ids : !Matrix, tensor<?x1xi64>) outs(%zeros : !Matrix) {
  ^bb0(%term: f32, %sum: f32):
    %new = arith.addf %sum, %term : f32
    tm_tensor.yield %new : f32
  } -> !Matrix
  return %y : !Matrix
}
