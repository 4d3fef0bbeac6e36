// Rounds each row to the type CODE, with a scale that takes its largest magnitude
// to LARGEST. ROUND makes %code of %steps.
#include "types.inc"
!Rounded = tensor<? x ? x CODE>
#each = affine_map<(m, k) -> (m, k)>
#row = affine_map<(m, k) -> (m)>

func.func OP(
    %x: !Matrix {mc2.batch = 0},
    %least_scale: !Scales {mc2.default = 0.0})
    -> (!Rounded, !Scales {mc2.name = "scale"}) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %zero = arith.constant 0.0 : f32
  %one = arith.constant 1.0 : f32
  %top = arith.constant LARGEST : f32
  %rows = tensor.dim %x, %c0 : !Matrix
  %columns = tensor.dim %x, %c1 : !Matrix
  %room = tensor.empty(%rows, %columns) : !Wide
  %wide = linalg.copy ins(%x : !Matrix) outs(%room : !Wide) -> !Wide
  %sizes = math.absf %wide : !Wide
  %zeros = linalg.fill ins(%zero : f32) outs(%least_scale : !Scales) -> !Scales
  %peak = linalg.reduce {arith.maximumf} ins(%sizes : !Wide)
      outs(%zeros : !Scales) dimensions = [1]
  %tops = linalg.fill ins(%top : f32) outs(%peak : !Scales) -> !Scales
  %own = arith.divf %peak, %tops : !Scales
  %scale = arith.maximumf %own, %least_scale : !Scales

  %codes = tensor.empty(%rows, %columns) : !Rounded
  %y = linalg.generic {indexing_maps = [#each, #row, #each],
                       iterator_types = ["parallel", "parallel"]}
      ins(%wide, %scale : !Wide, !Scales) outs(%codes : !Rounded) {
  ^bb0(%value: f32, %step: f32, %unused: CODE):
    %is_zero = arith.cmpf oeq, %step, %zero : f32
    %divisor = arith.select %is_zero, %one, %step : f32
    %steps = arith.divf %value, %divisor : f32
    ROUND
    linalg.yield %code : CODE
  } -> !Rounded
  return %y, %scale : !Rounded, !Scales
}
