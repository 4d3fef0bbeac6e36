// RUN: mc2-opt %s --mc2-batch-invariance -o %t.once
// RUN: FileCheck %s --input-file %t.once --implicit-check-not=linalg. --implicit-check-not=fastmath
// RUN: mc2-opt %t.once --mc2-batch-invariance | diff - %t.once

#each = affine_map<(m, n) -> (m, n)>
#row = affine_map<(m, n) -> (m)>
!X = tensor<?x8xbf16>
!Y = tensor<?xbf16>

// The product is not rounded, and the initial value comes last.
// CHECK-LABEL: @contraction(
// CHECK:      mc2.reduce ins(%arg1, %arg0 : {{.*}}) extras(%arg2 : {{.*}} order #mc2.halving<leaf = 128> init 0.0
// CHECK-NOT:    mc2.round
// CHECK:        math.fma
// CHECK:      } finish {
// CHECK:        arith.addf
// CHECK-NEXT:   mc2.round {{.*}} : bf16
func.func @contraction(%x: !X, %w: tensor<8xbf16>, %init: !Y) -> !Y {
  %y = linalg.matvec ins(%x, %w : !X, tensor<8xbf16>) outs(%init : !Y) -> !Y
  return %y : !Y
}

// CHECK-LABEL: @along_a_sequence(
// CHECK: mc2.reduce {{.*}} order #mc2.chain
func.func @along_a_sequence(%x: !X {mc2.sequence = 1}, %w: tensor<8xbf16>, %init: !Y) -> !Y {
  %y = linalg.matvec ins(%x, %w : !X, tensor<8xbf16>) outs(%init : !Y) -> !Y
  return %y : !Y
}

// Each result is classified on its own.
// CHECK-LABEL: @three_results(
// CHECK:      mc2.reduce ins(%arg0 : {{.*}} order #mc2.row
// CHECK:        math.fma %[[X:.*]], %[[X]],
// CHECK:      mc2.reduce ins(%arg0 : {{.*}} order #mc2.row init 0xFF800000
// CHECK:        arith.maximumf
// CHECK:      mc2.map ins(%arg0 : {{.*}}) inits(%arg1 :
// CHECK:        arith.mulf {{.*}} : f32
// CHECK-NEXT:   mc2.round {{.*}} : bf16
func.func @three_results(%x: !X, %init: !Y) -> (!Y, !Y, !Y) {
  %y:3 = linalg.generic {indexing_maps = [#each, #row, #row, #row], iterator_types = ["parallel", "reduction"]}
      ins(%x : !X) outs(%init, %init, %init : !Y, !Y, !Y) {
    ^bb0(%element: bf16, %squares: bf16, %largest: bf16, %product: bf16):
      %square = arith.mulf %element, %element fastmath<fast> : bf16
      %0 = arith.addf %squares, %square fastmath<reassoc> : bf16
      %1 = arith.maximumf %largest, %element : bf16
      %2 = arith.mulf %product, %element fastmath<fast> : bf16
      linalg.yield %0, %1, %2 : bf16, bf16, bf16
  } -> (!Y, !Y, !Y)
  return %y#0, %y#1, %y#2 : !Y, !Y, !Y
}

// Folding it would use the host's libm.
// CHECK-LABEL: @constant_math(
// CHECK-NOT: math.exp
// CHECK:     mc2.math exp
func.func @constant_math() -> tensor<4xf32> {
  %x = arith.constant 0.3 : f32
  %power = math.exp %x fastmath<afn> : f32
  %y = tensor.splat %power : tensor<4xf32>
  return %y : tensor<4xf32>
}
