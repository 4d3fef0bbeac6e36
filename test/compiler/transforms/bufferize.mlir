// RUN: mc2-opt %s --mc2-batch-invariance --mc2-bufferize --split-input-file \
// RUN:   --verify-diagnostics | FileCheck %s --implicit-check-not=memref.copy

// The result is computed in the caller's buffer. Equal numbers in `dims` are
// sizes that the runtime checks to be equal.
// CHECK-LABEL: @in_place(
// CHECK-SAME:    %arg1: memref<?x?xf32, strided<[?, ?]>> {mc2.packable}
// CHECK-SAME:    %arg2: memref<?x?xf32, strided<[?, 1]>>)
// CHECK-SAME:    dims = [0, 1], name = "arg0"
// CHECK-SAME:    column_axis = 1 : i64, dims = [1, 2], name = "arg1"
// CHECK-SAME:    dims = [0, 2], name = "y", result = true
// CHECK-NOT:   memref.alloc
// CHECK:       mc2.reduce ins(%arg0, %arg1 : {{.*}}) outs(%arg2 :
!M = tensor<?x?xf32>
func.func @in_place(%x: !M, %w: !M) -> !M {
  %y = mc2.matmul %x, %w : !M, !M -> !M
  return %y : !M
}

// -----

// CHECK-LABEL: @scratch(
// CHECK: %[[HIDDEN:.*]] = memref.alloc
// CHECK: mc2.reduce ins(%arg0, %arg1 : {{.*}}) outs(%[[HIDDEN]] :
// CHECK: mc2.reduce ins(%[[HIDDEN]], %arg2 : {{.*}}) outs(%arg3 :
!M = tensor<?x?xf32>
func.func @scratch(%x: !M, %up: !M, %down: !M) -> !M {
  %hidden = mc2.matmul %x, %up : !M, !M -> !M
  %y = mc2.matmul %hidden, %down : !M, !M -> !M
  return %y : !M
}

// -----

// An argument is never written, even where the source names it in `outs`.
// CHECK-LABEL: @argument_as_destination(
// CHECK-NEXT: mc2.all_gather_into ins(%arg1 : {{.*}}) outs(%arg3 :
// CHECK-NEXT: return
!V = tensor<?xf32>
func.func @argument_as_destination(%comm: !mc2.comm, %x: !V, %room: !V) -> !V {
  %y = mc2.all_gather_into ins(%x : !V) outs(%room : !V) across(%comm) -> !V
  return %y : !V
}

// -----

func.func @sizes_conflict(%x: tensor<?x?xf32>, %a: tensor<8x4xf32>,
    // expected-error @+1 {{a size here is 6, but the ops before require it to be 8}}
    %b: tensor<6x4xf32>) -> (tensor<?x4xf32>, tensor<?x4xf32>) {
  %0 = mc2.matmul %x, %a : tensor<?x?xf32>, tensor<8x4xf32> -> tensor<?x4xf32>
  %1 = mc2.matmul %x, %b : tensor<?x?xf32>, tensor<6x4xf32> -> tensor<?x4xf32>
  return %0, %1 : tensor<?x4xf32>, tensor<?x4xf32>
}

// -----

func.func @foreign_op(%x: tensor<4xf32>, %i: index, %element: f32) -> tensor<4xf32> {
  // expected-error @+1 {{'tensor.insert' op cannot be lowered: docs/guide/programs.md lists the ops}}
  %y = tensor.insert %element into %x[%i] : tensor<4xf32>
  return %y : tensor<4xf32>
}

// -----

// expected-error @+1 {{arg0 is 'tensor<4xf64>', but must be a tensor of f32, bf16, f16 or integers with at most 6 dimensions}}
func.func @doubles(%x: tensor<4xf64>) -> tensor<4xf64> {
  return %x : tensor<4xf64>
}

// -----

// expected-error @+1 {{the name 'a */ b' is not a C identifier}}
func.func @name(%x: tensor<4xf32> {mc2.name = "a */ b"}) -> tensor<4xf32> {
  return %x : tensor<4xf32>
}

// -----

// expected-error @+1 {{two tensors are named 'y'; rename one with mc2.name}}
func.func @clash(%x: tensor<4xf32> {mc2.name = "y"}) -> tensor<4xf32> {
  return %x : tensor<4xf32>
}

// -----

// expected-error @+1 {{a kernel needs a result}}
func.func @nothing(%x: tensor<4xf32>) {
  return
}
