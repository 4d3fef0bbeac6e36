// RUN: mc2-opt %s --split-input-file --verify-diagnostics

func.func @leaf(%x: tensor<2x8xf32>, %out: tensor<2xf32>) {
  // expected-error @+3 {{leaf is 0, but must be at least 1}}
  %y = mc2.reduce ins(%x : tensor<2x8xf32>) outs(%out : tensor<2xf32>)
      maps [affine_map<(m, k) -> (m, k)>, affine_map<(m, k) -> (m)>]
      order #mc2.halving<leaf = 0> init 0.0
    step { ^bb0(%a: f32, %acc: f32): mc2.yield %acc : f32 }
    combine { ^bb0(%left: f32, %right: f32): mc2.yield %left : f32 }
    finish { ^bb0(%sum: f32): mc2.yield %sum : f32 } -> tensor<2xf32>
  return
}

// -----

func.func @r1_count(%x: tensor<2x8xf32>, %out: tensor<2xf32>) {
  // expected-error @+1 {{has 1 maps for 2 operands}}
  %y = mc2.reduce ins(%x : tensor<2x8xf32>) outs(%out : tensor<2xf32>)
      maps [affine_map<(m, k) -> (m, k)>]
      order #mc2.halving<leaf = 128> init 0.0
    step { ^bb0(%a: f32, %acc: f32): mc2.yield %acc : f32 }
    combine { ^bb0(%left: f32, %right: f32): mc2.yield %left : f32 }
    finish { ^bb0(%sum: f32): mc2.yield %sum : f32 } -> tensor<2xf32>
  return
}

// -----

func.func @r1_permutation(%x: tensor<2x8xf32>, %out: tensor<2xf32>) {
  // expected-error @+1 {{map 0, affine_map<(d0, d1) -> (d0, d0 + d1)>, must pick one of 2 loops for each dimension of 'tensor<2x8xf32>'}}
  %y = mc2.reduce ins(%x : tensor<2x8xf32>) outs(%out : tensor<2xf32>)
      maps [affine_map<(m, k) -> (m, m + k)>, affine_map<(m, k) -> (m)>]
      order #mc2.halving<leaf = 128> init 0.0
    step { ^bb0(%a: f32, %acc: f32): mc2.yield %acc : f32 }
    combine { ^bb0(%left: f32, %right: f32): mc2.yield %left : f32 }
    finish { ^bb0(%sum: f32): mc2.yield %sum : f32 } -> tensor<2xf32>
  return
}

// -----

func.func @r2(%x: tensor<2x8xf32>, %out: tensor<3xf32>) {
  // expected-error @+1 {{loop d0 has size 3 in operand 1, but 2 in an earlier one}}
  %y = mc2.reduce ins(%x : tensor<2x8xf32>) outs(%out : tensor<3xf32>)
      maps [affine_map<(m, k) -> (m, k)>, affine_map<(m, k) -> (m)>]
      order #mc2.halving<leaf = 128> init 0.0
    step { ^bb0(%a: f32, %acc: f32): mc2.yield %acc : f32 }
    combine { ^bb0(%left: f32, %right: f32): mc2.yield %left : f32 }
    finish { ^bb0(%sum: f32): mc2.yield %sum : f32 } -> tensor<3xf32>
  return
}

// -----

func.func @r3_none(%x: tensor<2x8xf32>, %out: tensor<2x8xf32>) {
  // expected-error @+1 {{reduces 0 loops, but must reduce one}}
  %y = mc2.reduce ins(%x : tensor<2x8xf32>) outs(%out : tensor<2x8xf32>)
      maps [affine_map<(m, k) -> (m, k)>, affine_map<(m, k) -> (m, k)>]
      order #mc2.halving<leaf = 128> init 0.0
    step { ^bb0(%a: f32, %acc: f32): mc2.yield %acc : f32 }
    combine { ^bb0(%left: f32, %right: f32): mc2.yield %left : f32 }
    finish { ^bb0(%sum: f32): mc2.yield %sum : f32 } -> tensor<2x8xf32>
  return
}

// -----

func.func @r3_two(%x: tensor<2x8x8xf32>, %out: tensor<2xf32>) {
  // expected-error @+1 {{reduces 2 loops, but must reduce one}}
  %y = mc2.reduce ins(%x : tensor<2x8x8xf32>) outs(%out : tensor<2xf32>)
      maps [affine_map<(m, j, k) -> (m, j, k)>, affine_map<(m, j, k) -> (m)>]
      order #mc2.halving<leaf = 128> init 0.0
    step { ^bb0(%a: f32, %acc: f32): mc2.yield %acc : f32 }
    combine { ^bb0(%left: f32, %right: f32): mc2.yield %left : f32 }
    finish { ^bb0(%sum: f32): mc2.yield %sum : f32 } -> tensor<2xf32>
  return
}

// -----

func.func @r3_extra(%x: tensor<2x8xf32>, %out: tensor<2xf32>, %e: tensor<8xf32>) {
  // expected-error @+1 {{extra 0 uses the reduced loop d1}}
  %y = mc2.reduce ins(%x : tensor<2x8xf32>)
      extras(%e : tensor<8xf32>) outs(%out : tensor<2xf32>)
      maps [affine_map<(m, k) -> (m, k)>, affine_map<(m, k) -> (k)>, affine_map<(m, k) -> (m)>]
      order #mc2.halving<leaf = 128> init 0.0
    step { ^bb0(%a: f32, %acc: f32): mc2.yield %acc : f32 }
    combine { ^bb0(%left: f32, %right: f32): mc2.yield %left : f32 }
    finish { ^bb0(%sum: f32, %extra: f32): mc2.yield %sum : f32 } -> tensor<2xf32>
  return
}

// -----

func.func @r4_arguments(%x: tensor<2x8xf32>, %out: tensor<2xf32>) {
  // expected-error @+1 {{step takes ('f16', 'f32'), but must take ('f32', 'f32')}}
  %y = mc2.reduce ins(%x : tensor<2x8xf32>) outs(%out : tensor<2xf32>)
      maps [affine_map<(m, k) -> (m, k)>, affine_map<(m, k) -> (m)>]
      order #mc2.halving<leaf = 128> init 0.0
    step { ^bb0(%a: f16, %acc: f32): mc2.yield %acc : f32 }
    combine { ^bb0(%left: f32, %right: f32): mc2.yield %left : f32 }
    finish { ^bb0(%sum: f32): mc2.yield %sum : f32 } -> tensor<2xf32>
  return
}

// -----

func.func @r4_result(%x: tensor<2x8xf32>, %out: tensor<2xbf16>) {
  // expected-error @+1 {{finish yields 'f32', but must yield 'bf16'}}
  %y = mc2.reduce ins(%x : tensor<2x8xf32>) outs(%out : tensor<2xbf16>)
      maps [affine_map<(m, k) -> (m, k)>, affine_map<(m, k) -> (m)>]
      order #mc2.halving<leaf = 128> init 0.0
    step { ^bb0(%a: f32, %acc: f32): mc2.yield %acc : f32 }
    combine { ^bb0(%left: f32, %right: f32): mc2.yield %left : f32 }
    finish { ^bb0(%sum: f32): mc2.yield %sum : f32 } -> tensor<2xbf16>
  return
}

// -----

func.func @r5(%x: memref<2x8xf32>, %out: tensor<2xf32>) {
  // expected-error @+1 {{mixes tensors and buffers: 'memref<2x8xf32>', 'tensor<2xf32>'}}
  %y = mc2.reduce ins(%x : memref<2x8xf32>) outs(%out : tensor<2xf32>)
      maps [affine_map<(m, k) -> (m, k)>, affine_map<(m, k) -> (m)>]
      order #mc2.halving<leaf = 128> init 0.0
    step { ^bb0(%a: f32, %acc: f32): mc2.yield %acc : f32 }
    combine { ^bb0(%left: f32, %right: f32): mc2.yield %left : f32 }
    finish { ^bb0(%sum: f32): mc2.yield %sum : f32 } -> tensor<2xf32>
  return
}

// -----

func.func @gathers(%comm: !mc2.comm, %x: tensor<2x8xf32>, %out: tensor<2xf32>) {
  // expected-error @+1 {{goes across ranks with a communicator, and either all_reduce or reduce_scatter}}
  %y = mc2.reduce ins(%x : tensor<2x8xf32>) outs(%out : tensor<2xf32>)
      maps [affine_map<(m, k) -> (m, k)>, affine_map<(m, k) -> (m)>]
      order #mc2.halving<leaf = 128> init 0.0 across(%comm, all_gather)
    step { ^bb0(%a: f32, %acc: f32): mc2.yield %acc : f32 }
    combine { ^bb0(%left: f32, %right: f32): mc2.yield %left : f32 }
    finish { ^bb0(%sum: f32): mc2.yield %sum : f32 } -> tensor<2xf32>
  return
}

// -----

func.func @r6_types(%x: tensor<2x8xbf16>, %w: tensor<8x4xf16>, %out: tensor<2x4xf32>) {
  // expected-error @+1 {{has the order tensor_cores, which multiplies bf16 by bf16 or f16 by f16, but got 'bf16', 'f16'}}
  %y = mc2.reduce ins(%x, %w : tensor<2x8xbf16>, tensor<8x4xf16>) outs(%out : tensor<2x4xf32>)
      maps [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (k, n)>, affine_map<(m, n, k) -> (m, n)>]
      order #mc2.tensor_cores init 0.0
    step { ^bb0(%a: bf16, %b: f16, %acc: f32):
      %wide_a = arith.extf %a : bf16 to f32
      %wide_b = arith.extf %b : f16 to f32
      %next = math.fma %wide_a, %wide_b, %acc : f32
      mc2.yield %next : f32
    } combine { ^bb0(%left: f32, %right: f32):
      %sum = arith.addf %left, %right : f32
      mc2.yield %sum : f32
    } finish { ^bb0(%sum: f32): mc2.yield %sum : f32 } -> tensor<2x4xf32>
  return
}

// -----

func.func @r6_init(%x: tensor<2x8xbf16>, %w: tensor<8x4xbf16>, %out: tensor<2x4xf32>) {
  // expected-error @+1 {{has the order tensor_cores, so it must start from +0, step by a fused multiply-add of its widened inputs, and combine by an addition}}
  %y = mc2.reduce ins(%x, %w : tensor<2x8xbf16>, tensor<8x4xbf16>) outs(%out : tensor<2x4xf32>)
      maps [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (k, n)>, affine_map<(m, n, k) -> (m, n)>]
      order #mc2.tensor_cores init -0.0
    step { ^bb0(%a: bf16, %b: bf16, %acc: f32):
      %wide_a = arith.extf %a : bf16 to f32
      %wide_b = arith.extf %b : bf16 to f32
      %next = math.fma %wide_a, %wide_b, %acc : f32
      mc2.yield %next : f32
    } combine { ^bb0(%left: f32, %right: f32):
      %sum = arith.addf %left, %right : f32
      mc2.yield %sum : f32
    } finish { ^bb0(%sum: f32): mc2.yield %sum : f32 } -> tensor<2x4xf32>
  return
}

// -----

func.func @r6_step(%x: tensor<2x8xbf16>, %w: tensor<8x4xbf16>, %out: tensor<2x4xf32>) {
  // expected-error @+1 {{has the order tensor_cores, so it must start from +0, step by a fused multiply-add of its widened inputs, and combine by an addition}}
  %y = mc2.reduce ins(%x, %w : tensor<2x8xbf16>, tensor<8x4xbf16>) outs(%out : tensor<2x4xf32>)
      maps [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (k, n)>, affine_map<(m, n, k) -> (m, n)>]
      order #mc2.tensor_cores init 0.0
    step { ^bb0(%a: bf16, %b: bf16, %acc: f32):
      %wide_a = arith.extf %a : bf16 to f32
      %wide_b = arith.extf %b : bf16 to f32
      %next = math.fma %wide_a, %wide_a, %acc : f32
      mc2.yield %next : f32
    } combine { ^bb0(%left: f32, %right: f32):
      %sum = arith.addf %left, %right : f32
      mc2.yield %sum : f32
    } finish { ^bb0(%sum: f32): mc2.yield %sum : f32 } -> tensor<2x4xf32>
  return
}

// -----

func.func @r6_combine(%x: tensor<2x8xbf16>, %w: tensor<8x4xbf16>, %out: tensor<2x4xf32>) {
  // expected-error @+1 {{has the order tensor_cores, so it must start from +0, step by a fused multiply-add of its widened inputs, and combine by an addition}}
  %y = mc2.reduce ins(%x, %w : tensor<2x8xbf16>, tensor<8x4xbf16>) outs(%out : tensor<2x4xf32>)
      maps [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (k, n)>, affine_map<(m, n, k) -> (m, n)>]
      order #mc2.tensor_cores init 0.0
    step { ^bb0(%a: bf16, %b: bf16, %acc: f32):
      %wide_a = arith.extf %a : bf16 to f32
      %wide_b = arith.extf %b : bf16 to f32
      %next = math.fma %wide_a, %wide_b, %acc : f32
      mc2.yield %next : f32
    } combine { ^bb0(%left: f32, %right: f32):
      %sum = arith.maximumf %left, %right : f32
      mc2.yield %sum : f32
    } finish { ^bb0(%sum: f32): mc2.yield %sum : f32 } -> tensor<2x4xf32>
  return
}

// -----

func.func @r6_maps(%x: tensor<8x2xbf16>, %w: tensor<8x4xbf16>, %out: tensor<2x4xf32>) {
  // expected-error @+1 {{has the order tensor_cores, but its maps, [affine_map<(d0, d1, d2) -> (d2, d0)>, affine_map<(d0, d1, d2) -> (d2, d1)>, affine_map<(d0, d1, d2) -> (d0, d1)>], are no matrix product}}
  %y = mc2.reduce ins(%x, %w : tensor<8x2xbf16>, tensor<8x4xbf16>) outs(%out : tensor<2x4xf32>)
      maps [affine_map<(m, n, k) -> (k, m)>, affine_map<(m, n, k) -> (k, n)>, affine_map<(m, n, k) -> (m, n)>]
      order #mc2.tensor_cores init 0.0
    step { ^bb0(%a: bf16, %b: bf16, %acc: f32):
      %wide_a = arith.extf %a : bf16 to f32
      %wide_b = arith.extf %b : bf16 to f32
      %next = math.fma %wide_a, %wide_b, %acc : f32
      mc2.yield %next : f32
    } combine { ^bb0(%left: f32, %right: f32):
      %sum = arith.addf %left, %right : f32
      mc2.yield %sum : f32
    } finish { ^bb0(%sum: f32): mc2.yield %sum : f32 } -> tensor<2x4xf32>
  return
}
