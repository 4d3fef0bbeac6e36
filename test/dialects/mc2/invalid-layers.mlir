// RUN: mc2-opt %s --split-input-file --verify-diagnostics

func.func @gamma(%x: tensor<2x8xf32>, %gamma: tensor<4xf32>, %epsilon: f32) {
  // expected-error @+1 {{dimension 0 of gamma is 4, but dimension 1 of x is 8}}
  %y = mc2.rms_norm %x, %gamma epsilon(%epsilon) : tensor<2x8xf32>, tensor<4xf32>
  return
}

// -----

func.func @sum(%x: tensor<2x8xf32>) {
  // expected-error @+1 {{y is 'tensor<2x1xf32>', but must have 1 dimensions}}
  %y = mc2.sum %x : tensor<2x8xf32> -> tensor<2x1xf32>
  return
}

// -----

func.func @rotary(%x: tensor<3x2x8xf32>, %positions: tensor<3xi64>, %frequencies: tensor<8xf32>) {
  // expected-error @+1 {{x has heads of 8 elements, but there are 8 frequencies}}
  %y = mc2.rotary %x, %positions, %frequencies : tensor<3x2x8xf32>, tensor<3xi64>, tensor<8xf32>
  return
}

// -----

!Q = tensor<1x3x5x8xf32>
!K = tensor<1x2x5x8xf32>

func.func @groups(%q: !Q, %k: !K, %scale: f32) {
  // expected-error @+1 {{q has 3 heads, which is no multiple of the 2 of k}}
  %y = mc2.attention %q, %k, %k scale(%scale) : !Q, !K, !K -> !Q
  return
}

// -----

func.func @operands(%x: f32) {
  // expected-error @+1 {{pow takes 2 operands, not 1}}
  %y = mc2.math pow %x : f32
  return
}

// -----

func.func @dequantize_columns(%w: tensor<8x4xi8>, %scale: tensor<2x5xf32>, %n: i64) {
  // expected-error @+1 {{dimension 1 of scale is 5, but dimension 1 of w is 4}}
  %y = mc2.dequantize %w, %scale, %scale group(%n, %n)
      : tensor<8x4xi8>, tensor<2x5xf32>, tensor<2x5xf32> -> tensor<8x4xf32>
  return
}

// -----

func.func @no_init(%x: tensor<2x8xf32>, %out: tensor<2xf32>) {
  // expected-error @+1 {{needs an init of the type of each result}}
  %y = mc2.map ins(%x : tensor<2x8xf32>) outs(%out : tensor<2xf32>)
      maps [affine_map<(m, n) -> (m, n)>] {
    ^bb0(%element: f32):
      mc2.yield %element : f32
  } -> tensor<2xf32>
  return
}

// -----

func.func @no_such_loop(%out: tensor<2xindex>) {
  %y = mc2.map outs(%out : tensor<2xindex>) maps [] {
    // expected-error @+1 {{names loop 1, but there are 1}}
    %index = mc2.index 1
    mc2.yield %index : index
  } -> tensor<2xindex>
  return
}

// -----

func.func @many_values(%holds: i1, %n: index) {
  // expected-error @+1 {{has 5 values, but a message takes at most 4}}
  mc2.require %holds, "%d"(%n, %n, %n, %n, %n)
  return
}

// -----

!T = tensor<1x2x5x8xf32>
!Ids = tensor<1x5xi64>

func.func @table_alone(%x: !T, %scale: f32, %ids: !Ids) {
  // expected-error @+1 {{takes a table and requests together}}
  %y = mc2.attention %x, %x, %x scale(%scale) table(%ids : !Ids) : !T, !T, !T -> !T
  return
}

func.func @window_alone(%x: !T, %scale: f32, %window: i64) {
  // expected-error @+1 {{needs positions for a table or a window}}
  %y = mc2.attention %x, %x, %x scale(%scale) window(%window) : !T, !T, !T -> !T
  return
}

func.func @paged_causal(%x: !T, %scale: f32, %ids: !Ids, %rows: tensor<1xi64>, %true: i1) {
  // expected-error @+1 {{with a table, hides keys only by positions and window}}
  %y = mc2.attention %x, %x, %x scale(%scale) causal(%true) positions(%ids : !Ids)
      table(%ids : !Ids) requests(%rows : tensor<1xi64>) : !T, !T, !T -> !T
  return
}

func.func @cache_heads(%x: !T, %cache: tensor<9x3x4x8xf32>, %ids: !Ids, %rows: tensor<1xi64>) {
  // expected-error @+1 {{dimension 1 of cache is 3, but dimension 1 of x is 2}}
  %y = mc2.write_cache %x into %cache table(%ids : !Ids) requests(%rows : tensor<1xi64>)
      positions(%ids : !Ids) : !T, tensor<9x3x4x8xf32>
  return
}
