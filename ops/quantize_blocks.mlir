// Rounds each row of weights to integers from -half to half - 1, which it gives
// with half added, and a scale. It tries four steps, of which each takes the
// largest weight near to -half, and fits a scale to each one's integers. Errors
// count by the weights' magnitudes.
#include "types.inc"
!Floats = tensor<?xf32>
!Steps = tensor<?xf16>
!Fit = (f32, f32, f32, f32, f32) -> (f32, f32)
!Choice = (f32, f32, f32, f32) -> (f32, f32)
#each = affine_map<(n, k) -> (n, k)>
#row = affine_map<(n, k) -> (n)>
#same = affine_map<(n) -> (n)>

func.func private @nearest(%x: f32, %half: f32) -> f32 {
  %one = arith.constant 1.0 : f32
  %zero = arith.constant 0.0 : f32
  %isNan = math.isnan %x : f32
  %known = arith.select %isNan, %zero, %x : f32
  %low = arith.negf %half : f32
  %high = arith.subf %half, %one : f32
  %isLow = arith.cmpf olt, %known, %low : f32
  %raised = arith.select %isLow, %low, %known : f32
  %isHigh = arith.cmpf ogt, %raised, %high : f32
  %within = arith.select %isHigh, %high, %raised : f32
  %y = math.roundeven %within : f32
  return %y : f32
}

// Adds a weight, as a share of the largest, to the sums of one least-squares fit.
func.func private @fit(%share: f32, %half: f32, %extra: f32, %mixed: f32, %square: f32)
    -> (f32, f32) {
  %reach = arith.subf %extra, %half : f32
  %steps = arith.mulf %share, %reach : f32
  %code = func.call @nearest(%steps, %half) : (f32, f32) -> f32
  %size = math.absf %share : f32
  %weighed = arith.mulf %size, %code : f32
  %nextMixed = math.fma %weighed, %share, %mixed : f32
  %nextSquare = math.fma %weighed, %code, %square : f32
  return %nextMixed, %nextSquare : f32, f32
}

// Keeps the scale that explains more of the weights.
func.func private @better(%scale: f32, %gain: f32, %mixed: f32, %square: f32) -> (f32, f32) {
  %own = arith.divf %mixed, %square : f32
  %ownGain = arith.mulf %own, %mixed : f32
  %wins = arith.cmpf ogt, %ownGain, %gain : f32
  %nextScale = arith.select %wins, %own, %scale : f32
  %nextGain = arith.select %wins, %ownGain, %gain : f32
  return %nextScale, %nextGain : f32, f32
}

func.func @quantize_blocks(%w: !Matrix {mc2.batch = 0}, %half: f32)
    -> (!Codes, !Steps {mc2.name = "scale"}) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %zero = arith.constant 0.0 : f32
  %rows = tensor.dim %w, %c0 : !Matrix
  %columns = tensor.dim %w, %c1 : !Matrix
  %room = tensor.empty(%rows, %columns) : !Wide
  %wide = linalg.copy ins(%w : !Matrix) outs(%room : !Wide) -> !Wide
  %zeros = tensor.splat %zero[%rows] : !Floats

  %peak = linalg.generic {indexing_maps = [#each, #row],
                          iterator_types = ["parallel", "reduction"]}
      ins(%wide : !Wide) outs(%zeros : !Floats) {
  ^bb0(%value: f32, %earlier: f32):
    %size = math.absf %value : f32
    %most = math.absf %earlier : f32
    %isLarger = arith.cmpf ogt, %size, %most : f32
    %isNan = math.isnan %value : f32
    %wins = arith.ori %isLarger, %isNan : i1
    %next = arith.select %wins, %value, %earlier : f32
    linalg.yield %next : f32
  } -> !Floats

  %sums:8 = linalg.generic {
      indexing_maps = [#each, #row, #row, #row, #row, #row, #row, #row, #row, #row],
      iterator_types = ["parallel", "reduction"]}
      ins(%wide, %peak : !Wide, !Floats)
      outs(%zeros, %zeros, %zeros, %zeros, %zeros, %zeros, %zeros, %zeros
           : !Floats, !Floats, !Floats, !Floats, !Floats, !Floats, !Floats, !Floats) {
  ^bb0(%value: f32, %largest: f32, %m0: f32, %s0: f32, %m1: f32, %s1: f32,
       %m2: f32, %s2: f32, %m3: f32, %s3: f32):
    %share = arith.divf %value, %largest : f32
    %e0 = arith.constant 1.0 : f32
    %e1 = arith.constant 0.5 : f32
    %e3 = arith.constant -0.5 : f32
    %f0:2 = func.call @fit(%share, %half, %e0, %m0, %s0) : !Fit
    %f1:2 = func.call @fit(%share, %half, %e1, %m1, %s1) : !Fit
    %f2:2 = func.call @fit(%share, %half, %zero, %m2, %s2) : !Fit
    %f3:2 = func.call @fit(%share, %half, %e3, %m3, %s3) : !Fit
    linalg.yield %f0#0, %f0#1, %f1#0, %f1#1, %f2#0, %f2#1, %f3#0, %f3#1
        : f32, f32, f32, f32, f32, f32, f32, f32
  } -> (!Floats, !Floats, !Floats, !Floats, !Floats, !Floats, !Floats, !Floats)

  %steps = tensor.empty(%rows) : !Steps
  %scale = linalg.generic {
      indexing_maps = [#same, #same, #same, #same, #same, #same, #same, #same, #same, #same],
      iterator_types = ["parallel"]}
      ins(%peak, %sums#0, %sums#1, %sums#2, %sums#3, %sums#4, %sums#5, %sums#6, %sums#7
          : !Floats, !Floats, !Floats, !Floats, !Floats, !Floats, !Floats, !Floats, !Floats)
      outs(%steps : !Steps) {
  ^bb0(%largest: f32, %m0: f32, %s0: f32, %m1: f32, %s1: f32, %m2: f32, %s2: f32,
       %m3: f32, %s3: f32, %unused: f16):
    %b0:2 = func.call @better(%zero, %zero, %m0, %s0) : !Choice
    %b1:2 = func.call @better(%b0#0, %b0#1, %m1, %s1) : !Choice
    %b2:2 = func.call @better(%b1#0, %b1#1, %m2, %s2) : !Choice
    %b3:2 = func.call @better(%b2#0, %b2#1, %m3, %s3) : !Choice
    %step = arith.mulf %b3#0, %largest : f32
    %rounded = arith.truncf %step : f32 to f16
    linalg.yield %rounded : f16
  } -> !Steps

  %codes = tensor.empty(%rows, %columns) : !Codes
  %y = linalg.generic {indexing_maps = [#each, #row, #each],
                       iterator_types = ["parallel", "parallel"]}
      ins(%wide, %scale : !Wide, !Steps) outs(%codes : !Codes) {
  ^bb0(%value: f32, %step: f16, %unused: i8):
    %divisor = arith.extf %step : f16 to f32
    %quotient = arith.divf %value, %divisor : f32
    %nearest = func.call @nearest(%quotient, %half) : (f32, f32) -> f32
    %raised = arith.addf %nearest, %half : f32
    %word = arith.fptosi %raised : f32 to i32
    %code = arith.trunci %word : i32 to i8
    linalg.yield %code : i8
  } -> !Codes
  return %y, %scale : !Codes, !Steps
}
