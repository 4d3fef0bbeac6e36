// RUN: mc2-opt %s --split-input-file --verify-diagnostics

func.func @matmul_k1(%x: memref<8x8xf32, strided<[16, 2]>>, %w: memref<8x8xf32>, %y: memref<8x8xf32>, %plan: !mc2.plan) {
  // expected-error @+1 {{needs buffers with contiguous rows, but got 'memref<8x8xf32, strided<[16, 2]>>'}}
  mc2k.matmul ins(%x, %w : memref<8x8xf32, strided<[16, 2]>>, memref<8x8xf32>) plan(%plan)
      outs(%y : memref<8x8xf32>) init 0.0
    step { ^bb0(%a: f32, %b: f32, %acc: f32): mc2.yield %acc : f32 }
    combine { ^bb0(%left: f32, %right: f32): mc2.yield %left : f32 }
    finish { ^bb0(%sum: f32): mc2.yield %sum : f32 }
  return
}

// -----

func.func @matmul_k2(%x: memref<8x8xf32>, %w: memref<6x8xf32>, %y: memref<8x8xf32>, %plan: !mc2.plan) {
  // expected-error @+1 {{dimension 0 of rhs is 6, but dimension 1 of lhs is 8}}
  mc2k.matmul ins(%x, %w : memref<8x8xf32>, memref<6x8xf32>) plan(%plan)
      outs(%y : memref<8x8xf32>) init 0.0
    step { ^bb0(%a: f32, %b: f32, %acc: f32): mc2.yield %acc : f32 }
    combine { ^bb0(%left: f32, %right: f32): mc2.yield %left : f32 }
    finish { ^bb0(%sum: f32): mc2.yield %sum : f32 }
  return
}

// -----

func.func @matmul_k2_stack(%x: memref<8x8xf32>, %w: memref<8x8xf32>, %y: memref<8x8xf32>, %plan: !mc2.plan, %i: index) {
  // expected-error @+1 {{rhs is 'memref<8x8xf32>', but must have 3 dimensions}}
  mc2k.matmul ins(%x, %w : memref<8x8xf32>, memref<8x8xf32>) matrix(%i) plan(%plan)
      outs(%y : memref<8x8xf32>) init 0.0
    step { ^bb0(%a: f32, %b: f32, %acc: f32): mc2.yield %acc : f32 }
    combine { ^bb0(%left: f32, %right: f32): mc2.yield %left : f32 }
    finish { ^bb0(%sum: f32): mc2.yield %sum : f32 }
  return
}

// -----

func.func @matmul_k3(%x: memref<8x8xf32>, %w: memref<8x8xf32>, %y: memref<8x8xf32>, %plan: !mc2.plan) {
  // expected-error @+1 {{sums floats, and so needs a plan}}
  mc2k.matmul ins(%x, %w : memref<8x8xf32>, memref<8x8xf32>)
      outs(%y : memref<8x8xf32>) init 0.0
    step { ^bb0(%a: f32, %b: f32, %acc: f32): mc2.yield %acc : f32 }
    combine { ^bb0(%left: f32, %right: f32): mc2.yield %left : f32 }
    finish { ^bb0(%sum: f32): mc2.yield %sum : f32 }
  return
}

// -----

func.func @matmul_k4(%x: memref<8x8xf32>, %w: memref<8x8xf32>, %y: memref<8x8xf32>, %plan: !mc2.plan, %i: index) {
  // expected-error @+1 {{takes scale, offset, group and first_row together, with one KxN matrix of i8}}
  mc2k.matmul ins(%x, %w : memref<8x8xf32>, memref<8x8xf32>) group(%i) plan(%plan)
      outs(%y : memref<8x8xf32>) init 0.0
    step { ^bb0(%a: f32, %b: f32, %acc: f32): mc2.yield %acc : f32 }
    combine { ^bb0(%left: f32, %right: f32): mc2.yield %left : f32 }
    finish { ^bb0(%sum: f32): mc2.yield %sum : f32 }
  return
}

// -----

func.func @matmul_k5(%x: memref<8x8xf32>, %w: memref<8x8xf32>, %y: memref<8x8xf32>, %plan: !mc2.plan, %i: index) {
  // expected-error @+1 {{has a finish, so it takes no first_column or seed}}
  mc2k.matmul ins(%x, %w : memref<8x8xf32>, memref<8x8xf32>) first_column(%i) plan(%plan)
      outs(%y : memref<8x8xf32>) init 0.0
    step { ^bb0(%a: f32, %b: f32, %acc: f32): mc2.yield %acc : f32 }
    combine { ^bb0(%left: f32, %right: f32): mc2.yield %left : f32 }
    finish { ^bb0(%sum: f32): mc2.yield %sum : f32 }
  return
}

// -----

func.func @matmul_k5_partial(%x: memref<8x8xf32>, %w: memref<8x8xf32>, %y: memref<8x8xf32>, %plan: !mc2.plan) {
  // expected-error @+1 {{out is 'memref<8x8xf32>', but must have 3 dimensions}}
  mc2k.matmul ins(%x, %w : memref<8x8xf32>, memref<8x8xf32>) plan(%plan)
      outs(%y : memref<8x8xf32>) init 0.0
    step { ^bb0(%a: f32, %b: f32, %acc: f32): mc2.yield %acc : f32 }
    combine { ^bb0(%left: f32, %right: f32): mc2.yield %left : f32 }
  return
}

// -----

func.func @matmul_k5_more_outs(%x: memref<8x8xf32>, %y: memref<8x1x8xf32>, %plan: !mc2.plan) {
  // expected-error @+1 {{has more_outs, but no finish that gives them}}
  mc2k.matmul ins(%x, %x : memref<8x8xf32>, memref<8x8xf32>) plan(%plan)
      outs(%y : memref<8x1x8xf32>) more_outs(%x : memref<8x8xf32>) init 0.0
    step { ^bb0(%a: f32, %b: f32, %acc: f32): mc2.yield %acc : f32 }
    combine { ^bb0(%left: f32, %right: f32): mc2.yield %left : f32 }
  return
}

// -----

func.func @matmul_k6(%x: memref<8x8xf32>, %w: memref<8x8xf32>, %y: memref<8x8xf32>, %plan: !mc2.plan, %outer: f32) {
  // expected-error @+1 {{has a step or a combine that needs more than its arguments and constants}}
  mc2k.matmul ins(%x, %w : memref<8x8xf32>, memref<8x8xf32>) plan(%plan)
      outs(%y : memref<8x8xf32>) init 0.0
    step { ^bb0(%a: f32, %b: f32, %acc: f32): mc2.yield %outer : f32 }
    combine { ^bb0(%left: f32, %right: f32): mc2.yield %left : f32 }
    finish { ^bb0(%sum: f32): mc2.yield %sum : f32 }
  return
}

// -----

func.func @rows_k7(%x: memref<8x8xf32>, %w: memref<8x8xf32>, %y: memref<8x8xf32>, %plan: !mc2.plan) {
  mc2k.rows depth 3 {
    // expected-error @+1 {{has a result with 2 dimensions, but a row takes 3}}
    mc2.map ins(%x : memref<8x8xf32>) outs(%y : memref<8x8xf32>) maps [affine_map<(m, n) -> (m, n)>] {
      ^bb0(%element: f32): mc2.yield %element : f32
    }
  }
  return
}

// -----

func.func @rows_k8(%x: memref<8x8xf32>, %w: memref<8x8xf32>, %y: memref<8x8xf32>, %plan: !mc2.plan) {
  mc2k.rows depth 1 {
    mc2.map ins(%x : memref<8x8xf32>) outs(%w : memref<8x8xf32>) maps [affine_map<(m, n) -> (m, n)>] {
      ^bb0(%element: f32): mc2.yield %element : f32
    }
    // expected-error @+1 {{reads another row of what an earlier op wrote}}
    mc2.map ins(%w : memref<8x8xf32>) outs(%y : memref<8x8xf32>) maps [affine_map<(m, n) -> (n, m)>] {
      ^bb0(%element: f32): mc2.yield %element : f32
    }
  }
  return
}

// -----

func.func @rows_k9(%x: memref<8x8xf32>, %w: memref<8x8xf32>, %y: memref<8x8xf32>, %plan: !mc2.plan) {
  // expected-error @+1 {{has 0 sizes for 1 dynamic dimensions of its local buffers}}
  mc2k.rows depth 1 { ^bb0(%local: memref<?xf32>):
    mc2.map ins(%x : memref<8x8xf32>) outs(%y : memref<8x8xf32>) maps [affine_map<(m, n) -> (m, n)>] {
      ^bb0(%element: f32): mc2.yield %element : f32
    }
  }
  return
}

// -----

func.func @rows_k10(%x: memref<8x8xf32>, %w: memref<8x8xf32>, %y: memref<8x8xf32>, %plan: !mc2.plan) {
  // expected-error @+1 {{takes a plan exactly if it holds one reduction with a tree or a chain, and no other op}}
  mc2k.rows depth 1 plan(%plan) {
    mc2.map ins(%x : memref<8x8xf32>) outs(%y : memref<8x8xf32>) maps [affine_map<(m, n) -> (m, n)>] {
      ^bb0(%element: f32): mc2.yield %element : f32
    }
  }
  return
}

// -----

func.func @copy(%x: memref<8x8xf32>, %w: memref<8x8xf32>, %y: memref<8x4xf32>, %plan: !mc2.plan) {
  // expected-error @+1 {{dimension 1 of out is 4, but dimension 1 of source is 8}}
  mc2k.copy %x : memref<8x8xf32> outs(%y : memref<8x4xf32>)
  return
}

// -----

func.func @join(%x: memref<8x8xf32>, %w: memref<8x8xf32>, %y: memref<8x8xf32>, %plan: !mc2.plan, %parts: !mc2.parts) {
  // expected-error @+1 {{load takes ('i8'), but must take one element of a part}}
  mc2k.join %parts outs(%y : memref<8x8xf32>) plan(%plan)
    load { ^bb0(%part: i8): mc2.yield %part : i8 }
    combine { ^bb0(%left: f32, %right: f32): mc2.yield %left : f32 }
    finish { ^bb0(%sum: f32): mc2.yield %sum : f32 }
  return
}

// -----

func.func @attention(%q: memref<1x3x2x8xf32>, %k: memref<1x2x2x8xf32>, %s: f32, %plan: !mc2.plan) {
  // expected-error @+1 {{q has 3 heads, which is no multiple of the 2 of k}}
  mc2k.attention %q, %k, %k scale(%s)
      : memref<1x3x2x8xf32>, memref<1x2x2x8xf32>, memref<1x2x2x8xf32>
      plan(%plan) outs(%q : memref<1x3x2x8xf32>)
  return
}

// -----

func.func @matmul_k11(%x: memref<8x8xf16>, %w: memref<8x8xf16>, %y: memref<8x8xf32>, %plan: !mc2.plan) {
  // expected-error @+1 {{has the order tensor_cores, so it must start from +0, step by a fused multiply-add of its widened inputs, and combine by an addition}}
  mc2k.matmul ins(%x, %w : memref<8x8xf16>, memref<8x8xf16>) tensor_cores plan(%plan)
      outs(%y : memref<8x8xf32>) init 0.0
    step { ^bb0(%a: f16, %b: f16, %acc: f32): mc2.yield %acc : f32 }
    combine { ^bb0(%left: f32, %right: f32): mc2.yield %left : f32 }
    finish { ^bb0(%sum: f32): mc2.yield %sum : f32 }
  return
}
