// RUN: mc2-opt %s --mc2-restart --mc2-restart --split-input-file --verify-diagnostics \
// RUN:   | FileCheck %s

// CHECK-LABEL: @communicates(
// CHECK-SAME: %[[COMM:[a-z0-9]+]]: !mc2.comm
// CHECK-SAME: mc2.kernel = {op = "communicates", restartable = true}
// CHECK-NEXT: mc2rt.attempt %[[COMM]] {
// CHECK-NEXT: memref.copy
// CHECK-NEXT: }
// CHECK-NEXT: return

// CHECK-LABEL: @local(
// CHECK-NOT: restartable
// CHECK-NOT: mc2rt.attempt
module attributes {mc2.restart} {
  func.func @communicates(%comm: !mc2.comm, %x: memref<?xf32>, %y: memref<?xf32>)
      attributes {mc2.kernel = {op = "communicates"}} {
    memref.copy %x, %y : memref<?xf32> to memref<?xf32>
    return
  }
  func.func @local(%x: memref<?xf32>) attributes {mc2.kernel = {op = "local"}} {
    return
  }
}

// -----

// CHECK-LABEL: @without_the_macro(
// CHECK-NOT: restartable
// CHECK-NOT: mc2rt.attempt
func.func @without_the_macro(%comm: !mc2.comm) attributes {mc2.kernel = {}} {
  return
}

// -----

module attributes {mc2.restart} {
  // expected-error @+1 {{is on tensors; run mc2-bufferize first}}
  func.func @too_early(%comm: !mc2.comm, %x: tensor<?xf32>) -> tensor<?xf32> {
    return %x : tensor<?xf32>
  }
}
