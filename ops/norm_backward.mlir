// The derivatives of norms along each row. Their statistics are computed again,
// which costs less than keeping the normed rows.
#include "backward.inc"
#define GAMMA %gamma: !Vector {mc2.default = 1.0}
#define RESULTS OF_X, !Vector {mc2.name = "of_gamma"}

func.func private @mean(%x: !Matrix) -> !Vector {
  %c1 = arith.constant 1 : index
  %size = tensor.dim %x, %c1 : !Matrix
  %whole = arith.index_cast %size : index to i64
  %count = arith.sitofp %whole : i64 to f32
  %sums = func.call @sum_rows(%x) : (!Matrix) -> !Vector
  %counts = linalg.fill ins(%count : f32) outs(%sums : !Vector) -> !Vector
  %means = arith.divf %sums, %counts : !Vector
  return %means : !Vector
}

func.func private @centre(%x: !Matrix) -> !Matrix {
  %means = func.call @mean(%x) : (!Matrix) -> !Vector
  %spread = func.call @spread(%means, %x) : (!Vector, !Matrix) -> !Matrix
  %y = arith.subf %x, %spread : !Matrix
  return %y : !Matrix
}

func.func private @scale(%g: !Matrix, %gamma: !Vector) -> !Matrix {
  %gains = linalg.broadcast ins(%gamma : !Vector) outs(%g : !Matrix)
      dimensions = [0]
  %y = arith.mulf %g, %gains : !Matrix
  return %y : !Matrix
}

// The sum of g * x over the tokens, in the matmul's tree.
func.func private @over_tokens(%g: !Matrix, %x: !Matrix) -> !Vector {
  %c1 = arith.constant 1 : index
  %zero = arith.constant 0.0 : f32
  %size = tensor.dim %g, %c1 : !Matrix
  %zeros = tensor.splat %zero[%size] : !Vector
  %y = linalg.contract indexing_maps = [#each, #each, #column]
      ins(%g, %x : !Matrix, !Matrix) outs(%zeros : !Vector) -> !Vector
  return %y : !Vector
}

// `inner` is the gradient of the normed row, and `kept` what a centring leaves of
// it. The results are x's gradient and the normed row.
func.func private @through_division(
    %x: !Matrix, %inner: !Matrix, %kept: !Matrix, %epsilon: f32)
    -> (!Matrix, !Matrix) {
  %squares = arith.mulf %x, %x : !Matrix
  %variances = func.call @mean(%squares) : (!Matrix) -> !Vector
  %floors = linalg.fill ins(%epsilon : f32) outs(%variances : !Vector) -> !Vector
  %raised = arith.addf %variances, %floors : !Vector
  %roots = math.rsqrt %raised : !Vector
  %factors = func.call @spread(%roots, %x) : (!Vector, !Matrix) -> !Matrix
  %normed = arith.mulf %x, %factors : !Matrix
  %terms = arith.mulf %inner, %normed : !Matrix
  %means = func.call @mean(%terms) : (!Matrix) -> !Vector
  %along = func.call @spread(%means, %x) : (!Vector, !Matrix) -> !Matrix
  %lost = arith.mulf %normed, %along : !Matrix
  %across = arith.subf %kept, %lost : !Matrix
  %of_x = arith.mulf %across, %factors : !Matrix
  return %of_x, %normed : !Matrix, !Matrix
}

func.func @rms_norm_backward(
    %g: TOKENS, %x: !Matrix, GAMMA, %epsilon: f32 {mc2.default = 1.0e-6 : f32})
    -> (RESULTS) {
  %inner = func.call @scale(%g, %gamma) : (!Matrix, !Vector) -> !Matrix
  %of_x, %normed = func.call @through_division(%x, %inner, %inner, %epsilon)
      : (!Matrix, !Matrix, !Matrix, f32) -> (!Matrix, !Matrix)
  %of_gamma = func.call @over_tokens(%g, %normed) : (!Matrix, !Matrix) -> !Vector
  return %of_x, %of_gamma : !Matrix, !Vector
}

func.func @layer_norm_backward(
    %g: TOKENS, %x: !Matrix, GAMMA, %epsilon: f32 {mc2.default = 1.0e-5 : f32})
    -> (RESULTS) {
  %centred = func.call @centre(%x) : (!Matrix) -> !Matrix
  %inner = func.call @scale(%g, %gamma) : (!Matrix, !Vector) -> !Matrix
  %kept = func.call @centre(%inner) : (!Matrix) -> !Matrix
  %of_x, %normed = func.call @through_division(%centred, %inner, %kept, %epsilon)
      : (!Matrix, !Matrix, !Matrix, f32) -> (!Matrix, !Matrix)
  %of_gamma = func.call @over_tokens(%g, %normed) : (!Matrix, !Matrix) -> !Vector
  return %of_x, %of_gamma : !Matrix, !Vector
}
