// RUN: mc2-opt %s --mc2-digest-code | FileCheck %s

func.func private @twice(%x: tensor<?x4xf32>) -> tensor<?x4xf32> {
  %y = arith.addf %x, %x : tensor<?x4xf32>
  return %y : tensor<?x4xf32>
}

func.func private @square(%x: tensor<?x4xf32>) -> tensor<?x4xf32> {
  %y = arith.mulf %x, %x : tensor<?x4xf32>
  return %y : tensor<?x4xf32>
}

// CHECK: @first({{.*}}mc2.code = "[[CODE:[0-9a-f]{16}]]"
func.func @first(%comm: !mc2.comm, %x: tensor<?x4xf32>) -> tensor<?x4xf32> {
  %own = call @twice(%x) : (tensor<?x4xf32>) -> tensor<?x4xf32>
  %y = mc2.all_reduce %own across(%comm) : tensor<?x4xf32> -> tensor<?x4xf32>
  return %y : tensor<?x4xf32>
}

// CHECK: @other_names({{.*}}mc2.code = "[[CODE]]"
func.func @other_names(%c: !mc2.comm, %a: tensor<?x4xf32>) -> tensor<?x4xf32> {
  %b = call @twice(%a) : (tensor<?x4xf32>) -> tensor<?x4xf32>
  %d = mc2.all_reduce %b across(%c) : tensor<?x4xf32> -> tensor<?x4xf32>
  return %d : tensor<?x4xf32>
}

// CHECK:     @other_callee(
// CHECK-NOT: [[CODE]]
// CHECK:     mc2.all_reduce
func.func @other_callee(%comm: !mc2.comm, %x: tensor<?x4xf32>) -> tensor<?x4xf32> {
  %own = call @square(%x) : (tensor<?x4xf32>) -> tensor<?x4xf32>
  %y = mc2.all_reduce %own across(%comm) : tensor<?x4xf32> -> tensor<?x4xf32>
  return %y : tensor<?x4xf32>
}

// CHECK: @meant_to_differ({{.*}}mc2.code = "0000000000000000"
func.func @meant_to_differ(%comm: !mc2.comm) attributes {mc2.per_rank} {
  mc2.barrier across(%comm)
  return
}

// CHECK:     @alone(
// CHECK-NOT: mc2.code
func.func @alone(%x: tensor<?x4xf32>) -> tensor<?x4xf32> {
  return %x : tensor<?x4xf32>
}
