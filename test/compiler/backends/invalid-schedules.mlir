// RUN: mc2-opt %s --mc2-schedule=target=avx2 --split-input-file --verify-diagnostics

func.func @no_work(%x: memref<8x8xf32>, %w: memref<8x8xf32>, %y: memref<8x8xf32>, %plan: !mc2.plan) {
  // expected-error @+1 {{task_cost is 0, but must be 1 to 16777216}}
  mc2k.rows depth 1 schedule #mc2cpu.rows<task_cost = 0, run_columns = 64> {}
  return
}

// -----

func.func @odd_width(%x: memref<8x8xf32>, %w: memref<8x8xf32>, %y: memref<8x8xf32>, %plan: !mc2.plan) {
  // expected-error @+1 {{has a tile of 3 vectors, which on avx2 is 24 columns, but that must divide 64}}
  mc2k.matmul ins(%x, %w : memref<8x8xf32>, memref<8x8xf32>) plan(%plan)
      outs(%y : memref<8x8xf32>) init 0.0
      schedule #mc2cpu.matmul<block_rows = 96, widen_from_rows = 48, micro_kernel = <rows = 6,
        vectors = 3, unroll = 4, unroll_from_rows = 32, prefetch_streams = 2, prefetch_window = 0>>
    step { ^bb0(%a: f32, %b: f32, %acc: f32): mc2.yield %acc : f32 }
    combine { ^bb0(%left: f32, %right: f32): mc2.yield %left : f32 }
    finish { ^bb0(%sum: f32): mc2.yield %sum : f32 }
  return
}

// -----

func.func @of_another_op(%x: memref<8x8xf32>, %w: memref<8x8xf32>, %y: memref<8x8xf32>, %plan: !mc2.plan) {
  // expected-error @+1 {{needs a #mc2cpu.matmul, but has #mc2cpu.rows<task_cost = 1, run_columns = 1>}}
  mc2k.matmul ins(%x, %w : memref<8x8xf32>, memref<8x8xf32>) plan(%plan)
      outs(%y : memref<8x8xf32>) init 0.0 schedule #mc2cpu.rows<task_cost = 1, run_columns = 1>
    step { ^bb0(%a: f32, %b: f32, %acc: f32): mc2.yield %acc : f32 }
    combine { ^bb0(%left: f32, %right: f32): mc2.yield %left : f32 }
    finish { ^bb0(%sum: f32): mc2.yield %sum : f32 }
  return
}

// -----

func.func @narrow_and_quantised(%x: memref<8x8xf32>, %w: memref<8x8xi8>, %y: memref<8x8xf32>, %plan: !mc2.plan, %i: index) {
  // expected-error @+1 {{has quantised weights, two columns of which may share a byte, so its tile needs at least 2 vectors}}
  mc2k.matmul ins(%x, %w : memref<8x8xf32>, memref<8x8xi8>)
      scale(%x : memref<8x8xf32>) offset(%x : memref<8x8xf32>) group(%i) first_row(%i) plan(%plan)
      outs(%y : memref<8x8xf32>) init 0.0
      schedule #mc2cpu.matmul<block_rows = 96, widen_from_rows = 48, micro_kernel = <rows = 6,
        vectors = 1, unroll = 4, unroll_from_rows = 32, prefetch_streams = 2, prefetch_window = 0>>
    step { ^bb0(%a: f32, %b: f32, %acc: f32): mc2.yield %acc : f32 }
    combine { ^bb0(%left: f32, %right: f32): mc2.yield %left : f32 }
    finish { ^bb0(%sum: f32): mc2.yield %sum : f32 }
  return
}

// -----

func.func @packed_two_ways(%x: memref<8x8xf32>, %w: memref<8x8xf32> {mc2.packable}, %y: memref<8x8xf32>, %plan: !mc2.plan) {
  mc2k.matmul ins(%x, %w : memref<8x8xf32>, memref<8x8xf32>) plan(%plan)
      outs(%y : memref<8x8xf32>) init 0.0
    step { ^bb0(%a: f32, %b: f32, %acc: f32): mc2.yield %acc : f32 }
    combine { ^bb0(%left: f32, %right: f32): mc2.yield %left : f32 }
    finish { ^bb0(%sum: f32): mc2.yield %sum : f32 }
  // expected-error @+1 {{has a tile of 4 vectors, but its weights are packed for an earlier one of 2}}
  mc2k.matmul ins(%x, %w : memref<8x8xf32>, memref<8x8xf32>) plan(%plan)
      outs(%y : memref<8x8xf32>) init 0.0
      schedule #mc2cpu.matmul<block_rows = 96, widen_from_rows = 48, micro_kernel = <rows = 6,
        vectors = 4, unroll = 4, unroll_from_rows = 32, prefetch_streams = 2, prefetch_window = 0>>
    step { ^bb0(%a: f32, %b: f32, %acc: f32): mc2.yield %acc : f32 }
    combine { ^bb0(%left: f32, %right: f32): mc2.yield %left : f32 }
    finish { ^bb0(%sum: f32): mc2.yield %sum : f32 }
  return
}
