// RUN: mc2-opt %s --mc2-batch-invariance --mc2-bufferize --mc2-overlap \
// RUN:   | FileCheck %s --implicit-check-not=memref.alloc
// RUN: not mc2-opt %s --mc2-batch-invariance --mc2-overlap 2>&1 \
// RUN:   | FileCheck %s --check-prefix=EARLY
// EARLY: error: 'mc2.reduce' op is on tensors; run mc2-bufferize first

!M = tensor<?x?xbf16>

// Three stages, each one tile behind the last. Partial results travel as f32,
// and are computed straight into the slot.
// CHECK-LABEL: @all_reduce(
// CHECK: mc2rt.schedule all_reduce {{.*}} order #mc2.halving<leaf = 128> parts f32 result bf16
// CHECK: scf.for %[[ITERATION:.*]] = %{{.*}} to
// CHECK:   mc2rt.receive %schedule[%[[ITERATION]]] as next
// CHECK:     mc2rt.send %schedule[%[[ITERATION]]] to next
// CHECK:       mc2k.matmul {{.*}} plan(%handover)
// CHECK:     mc2rt.send %schedule[%[[ITERATION]]] to owners
// CHECK-NEXT: ^bb0(%[[SLOT:.*]]: memref<?x?x?xf32
// CHECK:       mc2k.matmul {{.*}} plan(%own) {{.*}} outs(%[[SLOT]] :
// CHECK:   %[[PREVIOUS:.*]] = arith.subi %[[ITERATION]], %c1
// CHECK:   mc2rt.receive %schedule[%[[PREVIOUS]]] as owners
// CHECK:     mc2rt.send %schedule[%[[PREVIOUS]]] to all
// CHECK:       mc2k.join {{.*}} plan(%join)
// CHECK:   %[[OLDEST:.*]] = arith.subi %[[ITERATION]], %c2
// CHECK:   mc2rt.receive %schedule[%[[OLDEST]]] as all
// CHECK:     memref.copy
func.func @all_reduce(%comm: !mc2.comm, %x: !M, %w: !M) -> !M {
  %y = mc2.matmul_all_reduce %x, %w across(%comm) : !M, !M -> !M
  return %y : !M
}

// CHECK-LABEL: @reduce_scatter(
// CHECK:     mc2rt.schedule reduce_scatter
// CHECK:     mc2rt.receive {{.*}} as owners
// CHECK-NOT: mc2rt.send
// CHECK:     %[[OWN_ROWS:.*]] = memref.subview %arg3[%own_offset
// CHECK:     mc2k.join {{.*}} outs(%[[OWN_ROWS]] :
// CHECK-NOT: mc2rt.receive
func.func @reduce_scatter(%comm: !mc2.comm, %x: !M, %w: !M) -> !M {
  %y = mc2.matmul_reduce_scatter %x, %w across(%comm) : !M, !M -> !M
  return %y : !M
}

// The gathered matrix never exists: only a tile of it does.
// CHECK-LABEL: @all_gather(
// CHECK: mc2rt.schedule all_gather
// CHECK: memref.alloc(%max_rows,
// CHECK: scf.for
// CHECK:   mc2rt.send {{.*}} to all
// CHECK:   mc2rt.receive {{.*}} as all
// CHECK:   mc2.reduce {{.*}} outs(%arg3 : {{.*}}) rows(%rows
func.func @all_gather(%comm: !mc2.comm, %x: !M, %w: !M) -> !M {
  %y = mc2.all_gather_matmul %x, %w across(%comm) : !M, !M -> !M
  return %y : !M
}

// CHECK-LABEL: @plain_sum(
// CHECK: mc2rt.schedule all_reduce {{.*}} order #mc2.halving<leaf = 1> parts bf16 result bf16
func.func @plain_sum(%comm: !mc2.comm, %x: !M) -> !M {
  %y = mc2.all_reduce %x across(%comm) : !M -> !M
  return %y : !M
}

// CHECK-LABEL: @local(
// CHECK-NOT: mc2rt
// CHECK:     mc2.reduce ins
func.func @local(%x: !M, %w: !M) -> !M {
  %y = mc2.matmul %x, %w : !M, !M -> !M
  return %y : !M
}
