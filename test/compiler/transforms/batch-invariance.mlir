// RUN: mc2-opt %s --mc2-batch-invariance --mlir-print-local-scope | FileCheck %s
// RUN: mc2-opt %s --mc2-batch-invariance -o %t.once
// RUN: mc2-opt %t.once --mc2-batch-invariance | diff - %t.once

// The bias is added before the residual, both in f32, and then comes the one
// rounding.
// CHECK-LABEL: @matmul(
// CHECK:      mc2.reduce ins(%arg0, %arg1 : {{.*}}) extras(%arg2, %arg3 :
// CHECK-SAME:   -> (d0, d2)>, {{.*}} -> (d2, d1)>, {{.*}} -> (d1)>, {{.*}} -> (d0, d1)>, {{.*}} -> (d0, d1)>]
// CHECK-SAME:   order #mc2.halving<leaf = 128> init 0.000000e+00 step {
// CHECK-NEXT: ^bb0(%[[A:.*]]: bf16, %[[B:.*]]: bf16, %[[ACC:.*]]: f32):
// CHECK-NEXT:   %[[WIDE_A:.*]] = arith.extf %[[A]]
// CHECK-NEXT:   %[[WIDE_B:.*]] = arith.extf %[[B]]
// CHECK-NEXT:   math.fma %[[WIDE_A]], %[[WIDE_B]], %[[ACC]] : f32
// CHECK:      } finish {
// CHECK-NEXT: ^bb0(%[[SUM:.*]]: f32, %[[BIAS:.*]]: bf16, %[[RESIDUAL:.*]]: bf16):
// CHECK-NEXT:   %[[WIDE_BIAS:.*]] = arith.extf %[[BIAS]]
// CHECK-NEXT:   %[[BIASED:.*]] = arith.addf %[[SUM]], %[[WIDE_BIAS]] : f32
// CHECK-NEXT:   %[[WIDE_RESIDUAL:.*]] = arith.extf %[[RESIDUAL]]
// CHECK-NEXT:   %[[TOTAL:.*]] = arith.addf %[[BIASED]], %[[WIDE_RESIDUAL]] : f32
// CHECK-NEXT:   mc2.round %[[TOTAL]] : bf16
func.func @matmul(%x: tensor<?x8xbf16>, %w: tensor<8x4xbf16>, %b: tensor<4xbf16>,
                  %r: tensor<?x4xbf16>) -> tensor<?x4xbf16> {
  %y = mc2.matmul %x, %w bias(%b : tensor<4xbf16>) residual(%r : tensor<?x4xbf16>)
      : tensor<?x8xbf16>, tensor<8x4xbf16> -> tensor<?x4xbf16>
  return %y : tensor<?x4xbf16>
}

// CHECK-LABEL: @batched_and_transposed(
// CHECK:      mc2.reduce
// CHECK-SAME:   -> (d0, d1, d3)>, {{.*}} -> (d2, d3)>, {{.*}} -> (d0, d1, d2)>]
// CHECK-SAME:   leaf = 128> init 0.000000e+00 across(%arg0, all_reduce)
func.func @batched_and_transposed(%comm: !mc2.comm, %x: tensor<2x3x8xf32>,
                                  %w: tensor<4x8xf32>) -> tensor<2x3x4xf32> {
  %y = mc2.matmul_all_reduce %x, %w transposed across(%comm)
      : tensor<2x3x8xf32>, tensor<4x8xf32> -> tensor<2x3x4xf32>
  return %y : tensor<2x3x4xf32>
}

// CHECK-LABEL: @scatter(
// CHECK: %[[ROWS:.*]] = mc2.share_size
// CHECK: tensor.empty(%[[ROWS]])
// CHECK: mc2.reduce {{.*}} across(%arg0, reduce_scatter)
func.func @scatter(%comm: !mc2.comm, %x: tensor<?x8xf32>, %w: tensor<8x4xf32>)
    -> tensor<?x4xf32> {
  %y = mc2.matmul_reduce_scatter %x, %w across(%comm)
      : tensor<?x8xf32>, tensor<8x4xf32> -> tensor<?x4xf32>
  return %y : tensor<?x4xf32>
}

// CHECK-LABEL: @gather(
// CHECK: mc2.total_size
// CHECK: %[[ALL:.*]] = mc2.all_gather_into ins(%arg1
// CHECK: %[[Y:.*]] = mc2.reduce ins(%[[ALL]], %arg2 {{.*}} init 0.000000e+00 step
// CHECK: return %[[Y]], %[[ALL]]
func.func @gather(%comm: !mc2.comm, %x: tensor<?x8xf32>, %w: tensor<8x4xf32>)
    -> (tensor<?x4xf32>, tensor<?x8xf32>) {
  %y, %all = mc2.all_gather_matmul %x, %w across(%comm)
      : tensor<?x8xf32>, tensor<8x4xf32> -> tensor<?x4xf32>, tensor<?x8xf32>
  return %y, %all : tensor<?x4xf32>, tensor<?x8xf32>
}

// CHECK-LABEL: @sum_over_ranks(
// CHECK: mc2.reduce {{.*}} order #mc2.halving<leaf = 1> init -0.000000e+00 across(%arg0, all_reduce)
func.func @sum_over_ranks(%comm: !mc2.comm, %x: tensor<?xf16>) -> tensor<?xf16> {
  %y = mc2.all_reduce %x across(%comm) : tensor<?xf16> -> tensor<?xf16>
  return %y : tensor<?xf16>
}
