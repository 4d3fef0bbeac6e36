// RUN: mc2-opt %s | mc2-opt | FileCheck %s
// RUN: mc2-opt %s --mlir-print-op-generic | mc2-opt | FileCheck %s
// RUN: mc2-opt %s --canonicalize --cse | FileCheck %s --check-prefix=KEPT

// CHECK-LABEL: @matmul(
// CHECK: mc2.matmul %arg0, %arg1 : tensor<?x8xf32>, tensor<8x4xf32> -> tensor<?x4xf32>
// KEPT-LABEL: @matmul(
// KEPT-NEXT: return
func.func @matmul(%x: tensor<?x8xf32>, %w: tensor<8x4xf32>) {
  %y = mc2.matmul %x, %w : tensor<?x8xf32>, tensor<8x4xf32> -> tensor<?x4xf32>
  return
}

// CHECK-LABEL: @everything_optional(
// CHECK: mc2.matmul %arg0, %arg1 transposed bias(%arg2 : tensor<4xbf16>) residual(%arg3 : tensor<2x?x4xbf16>)
func.func @everything_optional(%x: tensor<2x?x8xbf16>, %w: tensor<4x8xbf16>,
                               %b: tensor<4xbf16>, %r: tensor<2x?x4xbf16>) {
  %y = mc2.matmul %x, %w transposed bias(%b : tensor<4xbf16>)
      residual(%r : tensor<2x?x4xbf16>)
      : tensor<2x?x8xbf16>, tensor<4x8xbf16> -> tensor<2x?x4xbf16>
  return
}

// Peers take part in a collective even if this rank drops or repeats it.
// CHECK-LABEL: @fused(
// CHECK: mc2.matmul_all_reduce %arg1, %arg2 across(%arg0) : tensor<6x8xf16>, tensor<8x4xf16> -> tensor<6x4xf16>
// CHECK: mc2.matmul_reduce_scatter %arg1, %arg2 across(%arg0) : {{.*}} -> tensor<3x4xf16>
// CHECK: mc2.all_gather_matmul %arg1, %arg2 across(%arg0) : {{.*}} -> tensor<12x4xf16>{{$}}
// CHECK: %gathered = mc2.all_gather_matmul {{.*}} -> tensor<12x4xf16>, tensor<12x8xf16>
// KEPT-LABEL: @fused(
// KEPT-COUNT-4: across(%arg0)
func.func @fused(%comm: !mc2.comm, %x: tensor<6x8xf16>, %w: tensor<8x4xf16>) {
  %0 = mc2.matmul_all_reduce %x, %w across(%comm)
      : tensor<6x8xf16>, tensor<8x4xf16> -> tensor<6x4xf16>
  %1 = mc2.matmul_reduce_scatter %x, %w across(%comm)
      : tensor<6x8xf16>, tensor<8x4xf16> -> tensor<3x4xf16>
  %2 = mc2.all_gather_matmul %x, %w across(%comm)
      : tensor<6x8xf16>, tensor<8x4xf16> -> tensor<12x4xf16>
  %3:2 = mc2.all_gather_matmul %x, %w across(%comm)
      : tensor<6x8xf16>, tensor<8x4xf16> -> tensor<12x4xf16>, tensor<12x8xf16>
  return
}

// CHECK-LABEL: @plain(
// CHECK: mc2.all_reduce %arg1 across(%arg0) : tensor<6xf32> -> tensor<6xf32>
// CHECK: mc2.reduce_scatter %arg1 across(%arg0) : tensor<6xf32> -> tensor<2xf32>
// CHECK: mc2.all_gather %arg1 across(%arg0) : tensor<6xf32> -> tensor<?xf32>
// KEPT-LABEL: @plain(
// KEPT-COUNT-4: across(%arg0)
func.func @plain(%comm: !mc2.comm, %x: tensor<6xf32>) {
  %0 = mc2.all_reduce %x across(%comm) : tensor<6xf32> -> tensor<6xf32>
  %1 = mc2.all_reduce %x across(%comm) : tensor<6xf32> -> tensor<6xf32>
  %2 = mc2.reduce_scatter %x across(%comm) : tensor<6xf32> -> tensor<2xf32>
  %3 = mc2.all_gather %x across(%comm) : tensor<6xf32> -> tensor<?xf32>
  return
}

#mk = affine_map<(m, n, k) -> (m, k)>
#kn = affine_map<(m, n, k) -> (k, n)>
#mn = affine_map<(m, n, k) -> (m, n)>

// CHECK-LABEL: @reduce(
// CHECK: mc2.reduce ins(%arg1, %arg2 : tensor<?x8xf32>, tensor<8x4xf32>) outs(%arg3 : tensor<?x4xf32>)
// CHECK-SAME: order #mc2.halving<leaf = 128> init 0.000000e+00 across(%arg0, all_reduce) step {
// CHECK: } combine {
// CHECK: } finish {
// CHECK: mc2.round %{{.*}} : f32
// CHECK: } -> tensor<?x4xf32>
// KEPT-LABEL: @reduce(
// KEPT: mc2.reduce
func.func @reduce(%comm: !mc2.comm, %x: tensor<?x8xf32>, %w: tensor<8x4xf32>,
                  %out: tensor<?x4xf32>) {
  %y = mc2.reduce ins(%x, %w : tensor<?x8xf32>, tensor<8x4xf32>)
      outs(%out : tensor<?x4xf32>) maps [#mk, #kn, #mn]
      order #mc2.halving<leaf = 128> init 0.0 across(%comm, all_reduce)
    step { ^bb0(%a: f32, %b: f32, %acc: f32):
      %next = math.fma %a, %b, %acc : f32
      mc2.yield %next : f32
    } combine { ^bb0(%left: f32, %right: f32):
      %sum = arith.addf %left, %right : f32
      mc2.yield %sum : f32
    } finish { ^bb0(%sum: f32):
      %rounded = mc2.round %sum : f32
      mc2.yield %rounded : f32
    } -> tensor<?x4xf32>
  return
}
