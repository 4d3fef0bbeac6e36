// RUN: mc2-opt %s | mc2-opt | FileCheck %s
// RUN: mc2-opt %s --mlir-print-op-generic | mc2-opt | FileCheck %s

// Peers wait for a transfer, so canonicalisation must keep even an empty one.
// RUN: mc2-opt %s --canonicalize | FileCheck %s --check-prefix=KEPT
// KEPT: mc2rt.schedule
// KEPT: mc2rt.send
// KEPT: mc2rt.receive

// CHECK-LABEL: @transfers(
func.func @transfers(%comm: !mc2.comm, %n: index) {
  // CHECK: %schedule, %tiles, %max_rows, %handover, %own, %join = mc2rt.schedule all_reduce across(%arg0)
  // CHECK-SAME: rows(%arg1 -> %arg1 by %arg1) columns(%arg1) terms(%arg1) order #mc2.halving<leaf = 128> parts f32 result bf16
  %s:6 = mc2rt.schedule all_reduce across(%comm) rows(%n -> %n by %n) columns(%n)
      terms(%n) order #mc2.halving<leaf = 128> parts f32 result bf16
  // CHECK: %column, %columns, %rows, %own_rows, %own_row, %own_offset = mc2rt.tile %schedule[%arg1] : memref<?xindex>
  %t:6 = mc2rt.tile %s#0[%n] : memref<?xindex>
  // CHECK: mc2rt.send %schedule[%arg1] to owners {
  mc2rt.send %s#0[%n] to owners {
  ^bb0(%slot: memref<?x?x?xf32, strided<[?, ?, 1]>>):
  }
  // CHECK: mc2rt.receive %schedule[%arg1] as all {
  mc2rt.receive %s#0[%n] as all {
  ^bb0(%parts: !mc2.parts):
    // CHECK: mc2rt.part_count
    %count = mc2rt.part_count %parts
    // CHECK: %part, %row, %position = mc2rt.part %{{.*}}[%arg1] : memref<?x?xbf16, strided<[?, 1]>>
    %p:3 = mc2rt.part %parts[%n] : memref<?x?xbf16, strided<[?, 1]>>
  }
  return
}

// CHECK-LABEL: @plans(
func.func @plans(%n: index) {
  // CHECK: %[[PLAN:.*]] = mc2rt.plan %arg0 order #mc2.halving<leaf = 64>
  %plan = mc2rt.plan %n order #mc2.halving<leaf = 64>
  // CHECK: %steps, %levels = mc2rt.plan_size %[[PLAN]]
  %size:2 = mc2rt.plan_size %plan
  // CHECK: mc2rt.parallel %steps cost %arg0 {
  mc2rt.parallel %size#0 cost %n {
  ^bb0(%task: index, %thread: index):
    // CHECK: %begin, %end, %start, %merges, %level, %output = mc2rt.plan_step %[[PLAN]][
    %step:6 = mc2rt.plan_step %plan[%task]
  }
  return
}
