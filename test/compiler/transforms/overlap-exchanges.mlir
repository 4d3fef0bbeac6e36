// RUN: mc2-opt %s --mc2-batch-invariance --mc2-bufferize --mc2-overlap | mc2-opt | FileCheck %s

!M = tensor<?x?xf32>
!Table = tensor<?x?xi64>

// Each turn multiplies the rows that are due, and sends them.
// CHECK-LABEL: @product_before(
// CHECK-NOT: mc2.reduce
// CHECK: mc2rt.exchange split_columns
// CHECK: scf.for %[[TURN:.*]] = %{{.*}} to
// CHECK:   mc2rt.due %[[TURN]]
// CHECK:   scf.for
// CHECK:     mc2.reduce
// CHECK:   mc2rt.advance %[[TURN]]
// CHECK-NOT: mc2.reduce
func.func @product_before(%comm: !mc2.comm, %x: !M, %w: !M) -> !M {
  %own = mc2.matmul %x, %w : !M, !M -> !M
  %y = mc2.all_to_all split_columns %own across(%comm) : !M -> !M
  return %y : !M
}

// CHECK-LABEL: @groups_after(
// CHECK: mc2rt.exchange to_experts
// CHECK-NOT: mc2rt.due
// CHECK:   %[[RUNS:.*]] = mc2rt.advance
// CHECK:     memref.load %[[RUNS]]
// CHECK:       scf.if
// CHECK:         mc2.reduce {{.*}} order #mc2.halving<leaf = 128>
// CHECK-NOT: mc2.grouped_matmul_into
func.func @groups_after(%comm: !mc2.comm, %x: !M, %w: tensor<?x?x?xf32>,
                        %sent: tensor<?xi64>, %received: !Table) -> !M {
  %rows = mc2.all_to_all_v to_experts %x by_expert(%sent : tensor<?xi64>)
      by_source(%received : !Table) across(%comm) : !M -> !M
  %y = mc2.grouped_matmul %rows, %w counts(%received : !Table) : !M, tensor<?x?x?xf32> -> !M
  return %y : !M
}

// A product that is also a result is computed first, and whole.
// CHECK-LABEL: @needed_elsewhere(
// CHECK: mc2.reduce
// CHECK: mc2rt.exchange
// CHECK-NOT: mc2rt.due
func.func @needed_elsewhere(%comm: !mc2.comm, %x: !M, %w: !M) -> (!M, !M) {
  %own = mc2.matmul %x, %w : !M, !M -> !M
  %y = mc2.all_to_all split_rows %own across(%comm) : !M -> !M
  return %y, %own : !M, !M
}

// Weights that are a view of the rows need them all.
// CHECK-LABEL: @rows_times_themselves(
// CHECK: scf.for
// CHECK:   mc2rt.advance
// CHECK-NEXT: }
// CHECK: mc2.reduce
func.func @rows_times_themselves(%comm: !mc2.comm, %x: !M) -> tensor<?x4xf32> {
  %rows = mc2.all_to_all split_rows %x across(%comm) : !M -> !M
  %w = tensor.extract_slice %rows[0, 0] [8, 4] [1, 1] : !M to tensor<8x4xf32>
  %y = mc2.matmul %rows, %w : !M, tensor<8x4xf32> -> tensor<?x4xf32>
  return %y : tensor<?x4xf32>
}

// Integers travel as they are, and no leaf is handed over.
// CHECK-LABEL: @integers(
// CHECK: mc2rt.schedule all_reduce {{.*}} parts i32 result f32
// CHECK-NOT: to next
// CHECK: mc2k.matmul {{.*}} init i32 0
func.func @integers(%comm: !mc2.comm, %x: tensor<?x?xi8>, %w: tensor<?x?xi8>, %s: tensor<?xf32>) -> !M {
  %y = mc2.int8_matmul %x, %w scale(%s : tensor<?xf32>) across(%comm, all_reduce)
      : tensor<?x?xi8>, tensor<?x?xi8> -> !M
  return %y : !M
}
