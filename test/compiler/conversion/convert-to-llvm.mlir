// RUN: mc2-opt %s --convert-scf-to-cf --mc2-convert-to-llvm --split-input-file \
// RUN:   --verify-diagnostics | FileCheck %s

// CHECK-LABEL: @one_exit(
// CHECK: llvm.icmp "eq" %arg0
// CHECK: llvm.cond_br %{{.*}}, ^[[EXIT:bb[0-9]+]],
// CHECK: llvm.icmp "eq" %arg1
// CHECK: llvm.cond_br %{{.*}}, ^[[EXIT]],
// CHECK: ^[[EXIT]]:
// CHECK-NEXT: llvm.return
func.func @one_exit(%first: !llvm.ptr, %second: !llvm.ptr, %n: index) {
  mc2rt.return_if_null %first
  scf.for %i = %n to %n step %n {
    mc2rt.return_if_null %second
  }
  return
}

// -----

// CHECK-LABEL: @fused(
// CHECK-SAME: target_features = #llvm.target_features<["+avx2", "+fma", "+f16c"]>
// CHECK: llvm.intr.fma
module attributes {mc2.target = "avx2"} {
  func.func @fused(%a: vector<8xf32>) -> vector<8xf32> {
    %y = math.fma %a, %a, %a : vector<8xf32>
    return %y : vector<8xf32>
  }
}

// -----

func.func @fused_or_not(%a: vector<8xf32>) -> vector<8xf32> {
  // expected-error @+1 {{'llvm.intr.fmuladd' op rounds once or twice, as the CPU likes; use math.fma}}
  %y = vector.fma %a, %a, %a : vector<8xf32>
  return %y : vector<8xf32>
}

// -----

func.func @fast_math(%a: f32) -> f32 {
  // expected-error @+1 {{has #llvm.fastmath<reassoc>, which would let LLVM choose the bits}}
  %y = arith.addf %a, %a fastmath<reassoc> : f32
  return %y : f32
}
