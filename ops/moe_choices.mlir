// What a combine does at a token's home, once its rows have arrived.
#include "widen.inc"
#each = affine_map<(t, h) -> (t, h)>

// The arithmetic of moe_distribute_combine, and a residual. As a sequence, the
// choices are added in one chain.
func.func @moe_sum_choices(
    %rows: !Experts {mc2.batch = 0, mc2.sequence = 1},
    %weights: !Wide,
    %shared: !Matrix {OPTIONAL_TERM},
    %residual: !Matrix {OPTIONAL_TERM}) -> !Matrix {
  %c0 = arith.constant 0 : index
  %c2 = arith.constant 2 : index
  %zero = arith.constant 0.0 : f32
  %tokens = tensor.dim %rows, %c0 : !Experts
  %columns = tensor.dim %rows, %c2 : !Experts
  %zeros = tensor.splat %zero[%tokens, %columns] : !Wide
  %sum = linalg.contract
      indexing_maps = [affine_map<(t, h, k) -> (t, k)>, affine_map<(t, h, k) -> (t, k, h)>,
                       affine_map<(t, h, k) -> (t, h)>]
      ins(%weights, %rows : !Wide, !Experts) outs(%zeros : !Wide) -> !Wide
  %first = linalg.copy ins(%shared : !Matrix) outs(%sum : !Wide) -> !Wide
  %second = linalg.copy ins(%residual : !Matrix) outs(%sum : !Wide) -> !Wide
  %combined = arith.addf %sum, %first : !Wide
  %total = arith.addf %combined, %second : !Wide
  %y = linalg.copy ins(%total : !Wide) outs(%shared : !Matrix) -> !Matrix
  return %y : !Matrix
}

// alpha1 * x + alpha2 * v, where each row has those of its own expert.
func.func @moe_constant_experts(
    %x: !Matrix {mc2.batch = 0}, %alpha1: !Matrix, %alpha2: !Matrix, %v: !Matrix)
    -> !Matrix {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %rows = tensor.dim %x, %c0 : !Matrix
  %columns = tensor.dim %x, %c1 : !Matrix
  %room = tensor.empty(%rows, %columns) : !Wide
  %sum = linalg.generic {indexing_maps = [#each, #each, #each, #each, #each],
                         iterator_types = ["parallel", "parallel"]}
      ins(%x, %alpha1, %alpha2, %v : !Matrix, !Matrix, !Matrix, !Matrix)
      outs(%room : !Wide) {
  ^bb0(%token: !T, %first: !T, %second: !T, %constant: !T, %unused: f32):
    %a = WIDEN(%first)
    %b = WIDEN(%token)
    %c = WIDEN(%second)
    %d = WIDEN(%constant)
    %left = arith.mulf %a, %b : f32
    %right = arith.mulf %c, %d : f32
    %both = arith.addf %left, %right : f32
    linalg.yield %both : f32
  } -> !Wide
  %y = linalg.copy ins(%sum : !Wide) outs(%x : !Matrix) -> !Matrix
  return %y : !Matrix
}
