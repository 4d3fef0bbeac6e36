// RUN: mc2-opt %s --mc2-target --split-input-file --verify-diagnostics

#mk = affine_map<(m, n, k) -> (m, k)>
#kn = affine_map<(m, n, k) -> (k, n)>
#mn = affine_map<(m, n, k) -> (m, n)>
!M = memref<8x8xf32>

func.func @fast_math(%x: !M, %w: !M, %y: !M) {
  mc2.reduce ins(%x, %w : !M, !M) outs(%y : !M) maps [#mk, #kn, #mn]
      order #mc2.halving<leaf = 128> init 0.0
    step { ^bb0(%a: f32, %b: f32, %acc: f32):
      // expected-error @+1 {{has #arith.fastmath<contract>, which would let the CPU choose the bits}}
      %next = arith.addf %a, %acc fastmath<contract> : f32
      mc2.yield %next : f32
    }
    combine { ^bb0(%left: f32, %right: f32): mc2.yield %left : f32 }
    finish { ^bb0(%sum: f32): mc2.yield %sum : f32 }
  return
}

// -----

#mk = affine_map<(m, n, k) -> (m, k)>
#kn = affine_map<(m, n, k) -> (k, n)>
#mn = affine_map<(m, n, k) -> (m, n)>
!M = memref<8x8xf32>

func.func @libm(%x: !M, %w: !M, %y: !M) {
  mc2.reduce ins(%x, %w : !M, !M) outs(%y : !M) maps [#mk, #kn, #mn]
      order #mc2.halving<leaf = 128> init 0.0
    step { ^bb0(%a: f32, %b: f32, %acc: f32): mc2.yield %acc : f32 }
    combine { ^bb0(%left: f32, %right: f32): mc2.yield %left : f32 }
    finish { ^bb0(%sum: f32):
      // expected-error @+1 {{'math.exp' op cannot be lowered in mc2k.matmul}}
      %exp = math.exp %sum : f32
      mc2.yield %exp : f32
    }
  return
}

// -----

!M = memref<8x8xi8>

func.func @integers_in_another_way(%x: !M, %y: memref<8xf32>) {
  // expected-error @+1 {{sums in i32, but is no product of two i8 matrices}}
  mc2.reduce ins(%x : !M) outs(%y : memref<8xf32>)
      maps [affine_map<(m, k) -> (m, k)>, affine_map<(m, k) -> (m)>] order #mc2.chain init i32 0
    step { ^bb0(%a: i8, %acc: i32): mc2.yield %acc : i32 }
    combine { ^bb0(%left: i32, %right: i32): mc2.yield %left : i32 }
    finish { ^bb0(%sum: i32):
      %real = arith.sitofp %sum : i32 to f32
      mc2.yield %real : f32
    }
  return
}
