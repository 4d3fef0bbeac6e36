// Steps of optimisers, in place. They work in f32, and round each result once.
// On several ranks, each takes some rows.
#include "widen.inc"
#each = affine_map<(m, n) -> (m, n)>

// A second run would take a second step.
#undef AICORE_EXCEPTION_RESTART

#define ROWS !Matrix {mc2.shard = 0}
#define NEW(name) !Matrix {mc2.shard = 0, mc2.overwrites = name}
#define MAPS(...)                                                              \
  {indexing_maps = [__VA_ARGS__], iterator_types = ["parallel", "parallel"]}
// `sign` is -1 to maximise, and `penalty` is the weight decay that joins g.
#define SLOPE %sign: f32 {mc2.default = 1.0 : f32},                            \
              %penalty: f32 {mc2.default = 0.0 : f32}

func.func private @slope(%g: !T, %weight: f32, %sign: f32, %penalty: f32) -> f32 {
  %wide = WIDEN(%g)
  %signed = arith.mulf %wide, %sign : f32
  %pull = arith.mulf %weight, %penalty : f32
  %y = arith.addf %signed, %pull : f32
  return %y : f32
}

// Adam and AdamW. The caller works out what follows from the step's number t:
// `rate` is lr / (1 - beta1^t), and `root` is sqrt(1 - beta2^t). `kept` is the
// share of w that AdamW's weight decay leaves.
func.func @adam(
    %w: ROWS, %g: ROWS, %mean: ROWS, %square: ROWS, %rate: f32, %root: f32,
    %one_minus_beta1: f32, %beta2: f32, %one_minus_beta2: f32, %epsilon: f32,
    %kept: f32 {mc2.default = 1.0 : f32}, SLOPE)
    -> (NEW("w"), NEW("mean"), NEW("square")) {
  %y:3 = linalg.generic MAPS(#each, #each, #each, #each) ins(%g : !Matrix)
      outs(%w, %mean, %square : !Matrix, !Matrix, !Matrix) {
  ^bb0(%own_g: !T, %own_w: !T, %own_mean: !T, %own_square: !T):
    %weight = WIDEN(%own_w)
    %first = WIDEN(%own_mean)
    %second = WIDEN(%own_square)
    %slope = func.call @slope(%own_g, %weight, %sign, %penalty)
        : (!T, f32, f32, f32) -> f32
    %gap = arith.subf %slope, %first : f32
    %move = arith.mulf %gap, %one_minus_beta1 : f32
    %new_first = arith.addf %first, %move : f32
    %faded = arith.mulf %second, %beta2 : f32
    %share = arith.mulf %slope, %one_minus_beta2 : f32
    %fresh = arith.mulf %share, %slope : f32
    %new_second = arith.addf %faded, %fresh : f32
    %biased = math.sqrt %new_second : f32
    %size = arith.divf %biased, %root : f32
    %divisor = arith.addf %size, %epsilon : f32
    %push = arith.mulf %new_first, %rate : f32
    %step = arith.divf %push, %divisor : f32
    %decayed = arith.mulf %weight, %kept : f32
    %new_weight = arith.subf %decayed, %step : f32
    %new_w = mc2.round %new_weight : !T
    %new_mean = mc2.round %new_first : !T
    %new_square = mc2.round %new_second : !T
    linalg.yield %new_w, %new_mean, %new_square : !T, !T, !T
  } -> (!Matrix, !Matrix, !Matrix)
  return %y#0, %y#1, %y#2 : !Matrix, !Matrix, !Matrix
}

func.func @sgd(%w: ROWS, %g: ROWS, %rate: f32, SLOPE) -> (NEW("w")) {
  %y = linalg.generic MAPS(#each, #each) ins(%g : !Matrix) outs(%w : !Matrix) {
  ^bb0(%own_g: !T, %own_w: !T):
    %weight = WIDEN(%own_w)
    %slope = func.call @slope(%own_g, %weight, %sign, %penalty)
        : (!T, f32, f32, f32) -> f32
    %step = arith.mulf %slope, %rate : f32
    %new_weight = arith.subf %weight, %step : f32
    %new_w = mc2.round %new_weight : !T
    linalg.yield %new_w : !T
  } -> !Matrix
  return %y : !Matrix
}

// `taken` is the share of the slope that joins the velocity: 1 - dampening.
func.func @sgd_with_momentum(
    %w: ROWS, %g: ROWS, %velocity: ROWS, %rate: f32, %momentum: f32,
    %taken: f32 {mc2.default = 1.0 : f32}, %nesterov: i1 {mc2.default = false},
    SLOPE) -> (NEW("w"), NEW("velocity")) {
  %y:2 = linalg.generic MAPS(#each, #each, #each) ins(%g : !Matrix)
      outs(%w, %velocity : !Matrix, !Matrix) {
  ^bb0(%own_g: !T, %own_w: !T, %own_velocity: !T):
    %weight = WIDEN(%own_w)
    %old = WIDEN(%own_velocity)
    %slope = func.call @slope(%own_g, %weight, %sign, %penalty)
        : (!T, f32, f32, f32) -> f32
    %faded = arith.mulf %old, %momentum : f32
    %fresh = arith.mulf %slope, %taken : f32
    %new = arith.addf %faded, %fresh : f32
    %carried = arith.mulf %new, %momentum : f32
    %ahead = arith.addf %slope, %carried : f32
    %direction = arith.select %nesterov, %ahead, %new : f32
    %step = arith.mulf %direction, %rate : f32
    %new_weight = arith.subf %weight, %step : f32
    %new_w = mc2.round %new_weight : !T
    %new_velocity = mc2.round %new : !T
    linalg.yield %new_w, %new_velocity : !T, !T
  } -> (!Matrix, !Matrix)
  return %y#0, %y#1 : !Matrix, !Matrix
}
