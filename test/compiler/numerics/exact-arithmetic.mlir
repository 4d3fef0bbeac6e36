// DEFINE: %{check} = FileCheck %s --implicit-check-not=mc2.math --implicit-check-not=mc2.round \
// DEFINE:   --implicit-check-not=math.exp --implicit-check-not=fastmath
// RUN: mc2-opt %s --mc2-exact-arithmetic --split-input-file --verify-diagnostics \
// RUN:   | %{check} --implicit-check-not=arith.truncf --implicit-check-not=arith.extf
// RUN: mc2-opt %s --mc2-exact-arithmetic=converts-f16 --split-input-file --verify-diagnostics \
// RUN:   | %{check} --check-prefixes=CHECK,NATIVE

// CHECK-LABEL: @scalar(
// CHECK: arith.shli
// CHECK: math.fma
// CHECK: return %{{.*}} : bf16
func.func @scalar(%x: bf16) -> bf16 {
  %y = mc2.math exp %x : bf16
  return %y : bf16
}

// CHECK-LABEL: @vector(
// NATIVE: arith.extf {{.*}} : vector<8xf16> to vector<8xf32>
// CHECK:  math.fma {{.*}} : vector<8xf32>
// NATIVE: arith.truncf {{.*}} : vector<8xf32> to vector<8xf16>
func.func @vector(%x: vector<8xf16>) -> vector<8xf16> {
  %wide = arith.extf %x : vector<8xf16> to vector<8xf32>
  %power = mc2.math exp %wide : vector<8xf32>
  %y = mc2.round %power : vector<8xf16>
  return %y : vector<8xf16>
}

// -----

func.func @tensor(%x: tensor<8xf32>) -> tensor<8xf32> {
  // expected-error @+1 {{gives 'tensor<8xf32>', but only scalars and vectors of one dimension can be expanded}}
  %y = mc2.math exp %x : tensor<8xf32>
  return %y : tensor<8xf32>
}
