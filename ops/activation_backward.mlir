// The derivatives of activations, from their input x or their result y.
#include "backward.inc"

func.func @sigmoid_backward(%g: TOKENS, %y: !Matrix) -> (OF_X) {
  %d = linalg.map ins(%g, %y : !Matrix, !Matrix) outs(%g : !Matrix)
      (%outer: f32, %value: f32, %unused: f32) {
    %one = arith.constant 1.0 : f32
    %rest = arith.subf %one, %value : f32
    %slope = arith.mulf %rest, %value : f32
    %result = arith.mulf %outer, %slope : f32
    linalg.yield %result : f32
  }
  return %d : !Matrix
}

func.func @tanh_backward(%g: TOKENS, %y: !Matrix) -> (OF_X) {
  %d = linalg.map ins(%g, %y : !Matrix, !Matrix) outs(%g : !Matrix)
      (%outer: f32, %value: f32, %unused: f32) {
    %one = arith.constant 1.0 : f32
    %square = arith.mulf %value, %value : f32
    %slope = arith.subf %one, %square : f32
    %result = arith.mulf %outer, %slope : f32
    linalg.yield %result : f32
  }
  return %d : !Matrix
}

func.func @silu_backward(%g: TOKENS, %x: !Matrix) -> (OF_X) {
  %gates = mc2.math sigmoid %x : !Matrix
  %d = linalg.map ins(%g, %x, %gates : !Matrix, !Matrix, !Matrix)
      outs(%g : !Matrix) (%outer: f32, %value: f32, %gate: f32, %unused: f32) {
    %one = arith.constant 1.0 : f32
    %rest = arith.subf %one, %gate : f32
    %bend = arith.mulf %value, %rest : f32
    %factor = arith.addf %one, %bend : f32
    %slope = arith.mulf %gate, %factor : f32
    %result = arith.mulf %outer, %slope : f32
    linalg.yield %result : f32
  }
  return %d : !Matrix
}

func.func @gelu_backward(%g: TOKENS, %x: !Matrix) -> (OF_X) {
  %d = linalg.map ins(%g, %x : !Matrix, !Matrix) outs(%g : !Matrix)
      (%outer: f32, %value: f32, %unused: f32) {
    %one = arith.constant 1.0 : f32
    %half = arith.constant 0.5 : f32
    %minus_half = arith.constant -0.5 : f32
    %root_of_half = arith.constant 0.7071067811865476 : f32
    %peak = arith.constant 0.3989422804014327 : f32
    %scaled = arith.mulf %value, %root_of_half : f32
    %erf = math.erf %scaled : f32
    %raised = arith.addf %one, %erf : f32
    %step = arith.mulf %half, %raised : f32
    %square = arith.mulf %value, %value : f32
    %exponent = arith.mulf %square, %minus_half : f32
    %bell = math.exp %exponent : f32
    %density = arith.mulf %bell, %peak : f32
    %bend = arith.mulf %value, %density : f32
    %slope = arith.addf %step, %bend : f32
    %result = arith.mulf %outer, %slope : f32
    linalg.yield %result : f32
  }
  return %d : !Matrix
}

func.func @gelu_tanh_backward(%g: TOKENS, %x: !Matrix) -> (OF_X) {
  %d = linalg.map ins(%g, %x : !Matrix, !Matrix) outs(%g : !Matrix)
      (%outer: f32, %value: f32, %unused: f32) {
    %one = arith.constant 1.0 : f32
    %half = arith.constant 0.5 : f32
    %factor = arith.constant 0.7978845608028654 : f32
    %weight = arith.constant 0.044715 : f32
    %thrice = arith.constant 0.134145 : f32
    %square = arith.mulf %value, %value : f32
    %cube = arith.mulf %square, %value : f32
    %weighted = arith.mulf %weight, %cube : f32
    %sum = arith.addf %value, %weighted : f32
    %inner = arith.mulf %factor, %sum : f32
    %tanh = math.tanh %inner : f32
    %growth = arith.mulf %thrice, %square : f32
    %grown = arith.addf %one, %growth : f32
    %inner_slope = arith.mulf %factor, %grown : f32
    %tanh_squared = arith.mulf %tanh, %tanh : f32
    %tanh_slope = arith.subf %one, %tanh_squared : f32
    %chained = arith.mulf %tanh_slope, %inner_slope : f32
    %bend = arith.mulf %value, %chained : f32
    %step = arith.addf %one, %tanh : f32
    %twice = arith.addf %step, %bend : f32
    %slope = arith.mulf %half, %twice : f32
    %result = arith.mulf %outer, %slope : f32
    linalg.yield %result : f32
  }
  return %d : !Matrix
}
