// RUN: mc2-opt %s --mc2-fuse | FileCheck %s --check-prefix=NAMED --implicit-check-not=linalg.matmul
// RUN: mc2-opt %s --mc2-batch-invariance --mc2-fuse --verify-diagnostics | FileCheck %s

shard.grid @ranks(shape = 2)
!X = tensor<4x4xbf16>
!Wide = tensor<4x4xf32>

func.func private @product(%x: !X, %w: !X) -> !Wide {
  %zeros = arith.constant dense<0.0> : !Wide
  %y = linalg.matmul ins(%x, %w : !X, !X) outs(%zeros : !Wide) -> !Wide
  return %y : !Wide
}

// NAMED-LABEL: @epilogue(%arg0: !mc2.comm
// NAMED:       mc2.matmul_all_reduce %arg1, %arg2 across(%arg0)

// Both roundings stay.
// CHECK-LABEL: @epilogue(
// CHECK-NOT:  mc2.map
// CHECK:      mc2.reduce ins(%arg1, %arg2 : {{.*}}) extras(%arg3, %arg4 : {{.*}} across(%arg0, all_reduce)
// CHECK:      } finish {
// CHECK:        arith.addf
// CHECK-NEXT:   mc2.math tanh
// CHECK:        mc2.round {{.*}} : bf16
// CHECK:        arith.addf
// CHECK-NEXT:   mc2.round {{.*}} : bf16
// CHECK-NOT:  mc2.map
func.func @epilogue(%x: !X {mc2.shard = 1}, %w: !X {mc2.shard = 0}, %bias: tensor<4xf32>, %residual: !X) -> !X {
  %part = call @product(%x, %w) : (!X, !X) -> !Wide
  %sum = shard.all_reduce %part on @ranks grid_axes = [0] : !Wide -> !Wide
  %out = tensor.empty() : !Wide
  %rows = linalg.broadcast ins(%bias : tensor<4xf32>) outs(%out : !Wide) dimensions = [0]
  %biased = arith.addf %sum, %rows : !Wide
  %active = math.tanh %biased : !Wide
  %narrow = arith.truncf %active : !Wide to !X
  // expected-remark @+1 {{fused into the last step of the sum that it reads}}
  %y = arith.addf %narrow, %residual : !X
  return %y : !X
}

// NAMED-LABEL: @unknown_residual(
// CHECK-LABEL: @unknown_residual(
// CHECK: mc2.reduce
// CHECK: mc2.map
func.func @unknown_residual(%x: !X, %w: !X, %residual: !Wide) -> !Wide {
  %part = call @product(%x, %w) : (!X, !X) -> !Wide
  %sum = shard.all_reduce %part on @ranks grid_axes = [0] : !Wide -> !Wide
  // expected-remark @+1 {{not fused into the sum that it reads: its operands may differ between ranks}}
  %y = arith.addf %sum, %residual : !Wide
  return %y : !Wide
}

// NAMED-LABEL: @gate_and_scatter(
// NAMED: %{{.*}}, %[[ALL:.*]] = mc2.all_gather_matmul %arg1, %arg2 across(%arg0)
// NAMED: linalg.matmul ins(%[[ALL]], %arg3
// NAMED: mc2.matmul_reduce_scatter

// CHECK-LABEL: @gate_and_scatter(
// CHECK-NOT: mc2.map
// CHECK:     mc2.math silu
// CHECK-NOT: mc2.map
// CHECK:     return
func.func @gate_and_scatter(%x: tensor<2x4xbf16>, %gate: !X, %up: !X, %down: !X) -> tensor<2x4xf32> {
  %all = shard.all_gather %x on @ranks grid_axes = [0] gather_axis = 0 : tensor<2x4xbf16> -> !X
  %gates = call @product(%all, %gate) : (!X, !X) -> !Wide
  %values = call @product(%all, %up) : (!X, !X) -> !Wide
  %active = mc2.math silu %gates : !Wide
  %gated = arith.mulf %active, %values : !Wide
  // expected-remark @+1 {{fused into the last step}}
  %hidden = arith.truncf %gated : !Wide to !X
  %part = call @product(%hidden, %down) : (!X, !X) -> !Wide
  %y = shard.reduce_scatter %part on @ranks grid_axes = [0] scatter_axis = 0 : !Wide -> tensor<2x4xf32>
  return %y : tensor<2x4xf32>
}

// A product that an earlier op made is rounded, and then row-summed.
// CHECK-LABEL: @classified_as_written(
// CHECK-NOT:  mc2.map
// CHECK:      mc2.reduce ins(%arg0, %arg1 : {{.*}} order #mc2.row
// CHECK:        arith.mulf
// CHECK-NEXT:   mc2.round {{.*}} : bf16
// CHECK-NOT:    math.fma
// CHECK:      combine
func.func @classified_as_written(%a: !X, %b: !X) -> tensor<4xbf16> {
  %terms = arith.mulf %a, %b : !X
  %y = mc2.sum %terms : !X -> tensor<4xbf16>
  return %y : tensor<4xbf16>
}

// CHECK-LABEL: @one_loop(
// CHECK:     mc2.map ins(%arg0 : tensor<4x4xf32>) outs
// CHECK-NOT: mc2.map
// CHECK:     return
func.func @one_loop(%x: !Wide) -> !Wide {
  %power = math.exp %x : !Wide
  %square = arith.mulf %power, %power : !Wide
  %y = arith.subf %square, %x : !Wide
  return %y : !Wide
}
