// The derivatives of softmaxes along each row, from their result y.
#include "backward.inc"

func.func @softmax_backward(%g: TOKENS, %y: !Matrix) -> (OF_X) {
  %terms = arith.mulf %g, %y : !Matrix
  %along = func.call @total(%terms) : (!Matrix) -> !Matrix
  %across = arith.subf %g, %along : !Matrix
  %d = arith.mulf %across, %y : !Matrix
  return %d : !Matrix
}

func.func @log_softmax_backward(%g: TOKENS, %y: !Matrix) -> (OF_X) {
  %total = func.call @total(%g) : (!Matrix) -> !Matrix
  %chances = math.exp %y : !Matrix
  %shares = arith.mulf %chances, %total : !Matrix
  %d = arith.subf %g, %shares : !Matrix
  return %d : !Matrix
}

// Of the logits x. A row whose target is no class has no loss, and gets zeros.
func.func @cross_entropy_backward(
    %x: TOKENS, %targets: tensor<?xi64>, %g: !Vector) -> (OF_X) {
  %y = linalg.softmax dimension(1) ins(%x : !Matrix) outs(%x : !Matrix) -> !Matrix
  %c1 = arith.constant 1 : index
  %size = tensor.dim %y, %c1 : !Matrix
  %classes = arith.index_cast %size : index to i64
  %d = linalg.generic MAPS(#each, #row, #row, #each)
      ins(%y, %targets, %g : !Matrix, tensor<?xi64>, !Vector)
      outs(%y : !Matrix) {
  ^bb0(%chance: f32, %target: i64, %outer: f32, %unused: f32):
    %zero = arith.constant 0.0 : f32
    %place = linalg.index 1 : index
    %class = arith.index_cast %place : index to i64
    %is_target = arith.cmpi eq, %class, %target : i64
    %has_loss = arith.cmpi ult, %target, %classes : i64
    %share = arith.mulf %chance, %outer : f32
    %own = arith.select %is_target, %outer, %zero : f32
    %slope = arith.subf %share, %own : f32
    %result = arith.select %has_loss, %slope, %zero : f32
    linalg.yield %result : f32
  } -> !Matrix
  return %d : !Matrix
}
