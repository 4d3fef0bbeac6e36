// RUN: mc2-opt %s --mc2-batch-invariance --split-input-file --verify-diagnostics | FileCheck %s

!X = tensor<?x8xf32>

func.func @forgotten_fill(%x: !X, %w: tensor<8x8xf32>) -> !X {
  %c0 = arith.constant 0 : index
  %rows = tensor.dim %x, %c0 : !X
  // expected-note @+1 {{the tensor begins here, with no values; give it some with linalg.fill}}
  %empty = tensor.empty(%rows) : !X
  // expected-error @+1 {{this op reads elements that were never written}}
  %y = linalg.matmul {mc2.meant} ins(%x, %w : !X, tensor<8x8xf32>) outs(%empty : !X) -> !X
  return %y : !X
}

// -----

func.func @returned_through_a_reshape() -> tensor<8xf32> {
  // expected-note @+1 {{the tensor begins here}}
  %empty = tensor.empty() : tensor<2x4xf32>
  %y = tensor.collapse_shape %empty [[0, 1]] : tensor<2x4xf32> into tensor<8xf32>
  // expected-error @+1 {{this returns elements that were never written}}
  return %y : tensor<8xf32>
}

// -----

func.func @looked_up(%ids: tensor<4xindex>) -> tensor<4xindex> {
  // expected-note @+1 {{the tensor begins here}}
  %table = tensor.empty() : tensor<9xindex>
  %y = linalg.map ins(%ids : tensor<4xindex>) outs(%ids : tensor<4xindex>) (%id: index, %unused: index) {
    // expected-error @+1 {{this op reads elements that were never written}}
    %found = tensor.extract %table[%id] : tensor<9xindex>
    linalg.yield %found : index
  }
  return %y : tensor<4xindex>
}

// -----

func.func @gap(%x: tensor<3xf32>) -> tensor<7xf32> {
  // expected-note @+1 {{the tensor begins here}}
  %empty = tensor.empty() : tensor<7xf32>
  %left = tensor.insert_slice %x into %empty[0] [3] [1] : tensor<3xf32> into tensor<7xf32>
  %y = tensor.insert_slice %x into %left[4] [3] [1] : tensor<3xf32> into tensor<7xf32>
  // expected-error @+1 {{this returns a tensor that the slices written to it are not known to cover}}
  return %y : tensor<7xf32>
}

// -----

func.func @two_of_three(%x: tensor<2xf32>) -> tensor<6xf32> {
  // expected-note @+1 {{the tensor begins here}}
  %empty = tensor.empty() : tensor<6xf32>
  %first = tensor.insert_slice %x into %empty[0] [2] [3] : tensor<2xf32> into tensor<6xf32>
  %y = tensor.insert_slice %x into %first[1] [2] [3] : tensor<2xf32> into tensor<6xf32>
  // expected-error @+1 {{not known to cover}}
  return %y : tensor<6xf32>
}

// -----

func.func @diagonal_blocks(%x: tensor<2x2xf32>) -> tensor<4x4xf32> {
  // expected-note @+1 {{the tensor begins here}}
  %empty = tensor.empty() : tensor<4x4xf32>
  %first = tensor.insert_slice %x into %empty[0, 0] [2, 2] [1, 1] : tensor<2x2xf32> into tensor<4x4xf32>
  %y = tensor.insert_slice %x into %first[2, 2] [2, 2] [1, 1] : tensor<2x2xf32> into tensor<4x4xf32>
  // expected-error @+1 {{not known to cover}}
  return %y : tensor<4x4xf32>
}

// -----

!V = tensor<?xf32>

func.func @room_of_any_size(%x: !V, %room: index) -> !V {
  %c0 = arith.constant 0 : index
  %length = tensor.dim %x, %c0 : !V
  // expected-note @+1 {{the tensor begins here}}
  %empty = tensor.empty(%room) : !V
  %y = tensor.insert_slice %x into %empty[0] [%length] [1] : !V into !V
  // expected-error @+1 {{not known to cover}}
  return %y : !V
}

// -----

!V = tensor<?xf32>

// CHECK: @from_the_back
func.func @from_the_back(%a: !V, %b: !V) -> !V {
  %c0 = arith.constant 0 : index
  %m = tensor.dim %a, %c0 : !V
  %n = tensor.dim %b, %c0 : !V
  %both = arith.addi %n, %m : index
  %empty = tensor.empty(%both) : !V
  %right = tensor.insert_slice %b into %empty[%m] [%n] [1] : !V into !V
  %y = tensor.insert_slice %a into %right[0] [%m] [1] : !V into !V
  return %y : !V
}

// CHECK: @interleaved
func.func @interleaved(%x: !V) -> !V {
  %c0 = arith.constant 0 : index
  %c2 = arith.constant 2 : index
  %n = tensor.dim %x, %c0 : !V
  %twice = arith.muli %n, %c2 : index
  %empty = tensor.empty(%twice) : !V
  %odd = tensor.insert_slice %x into %empty[1] [%n] [2] : !V into !V
  %y = tensor.insert_slice %x into %odd[0] [%n] [2] : !V into !V
  return %y : !V
}

// CHECK: @read_back
func.func @read_back(%x: tensor<4xf32>) -> tensor<2xf32> {
  %empty = tensor.empty() : tensor<9xf32>
  %some = tensor.insert_slice %x into %empty[3] [4] [1] : tensor<4xf32> into tensor<9xf32>
  %y = tensor.extract_slice %some[5] [2] [1] : tensor<9xf32> to tensor<2xf32>
  return %y : tensor<2xf32>
}
