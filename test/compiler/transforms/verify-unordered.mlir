// RUN: mc2-opt %s --mc2-verify-invariance --split-input-file --verify-diagnostics | FileCheck %s

func.func @no_order(%x: tensor<?x8xf32>, %w: tensor<8x8xf32>) -> tensor<?x8xf32> {
  // expected-error @+1 {{'linalg.matmul' op is a reduction with no fixed order; run mc2-batch-invariance first}}
  %y = linalg.matmul ins(%x, %w : tensor<?x8xf32>, tensor<8x8xf32>) outs(%x : tensor<?x8xf32>) -> tensor<?x8xf32>
  return %y : tensor<?x8xf32>
}

// -----

// CHECK:      @stays_as_it_is({{.*}}, mc2.invariance = "proved"}
// CHECK-NEXT:   arith.negf
func.func @stays_as_it_is(%x: tensor<?xf32>) -> tensor<?xf32> {
  %y = arith.negf %x : tensor<?xf32>
  return %y : tensor<?xf32>
}
