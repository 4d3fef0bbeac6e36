// RUN: mc2-opt %s --split-input-file --mc2-batch-invariance --mc2-verify-invariance \
// RUN:   --verify-diagnostics=only-expected -o /dev/null

!X = tensor<?x4xf32>
func.func @branch_on_another_request(%x: !X) -> !X {
  %c0 = arith.constant 0 : index
  %zero = arith.constant 0.0 : f32
  // expected-error @+1 {{picks by its index an element of the batch}}
  %first = tensor.extract %x[%c0, %c0] : !X
  %is = arith.cmpf ogt, %first, %zero : f32
  %y = scf.if %is -> !X {
    %twice = arith.addf %x, %x : !X
    scf.yield %twice : !X
  } else {
    scf.yield %x : !X
  }
  return %y : !X
}

// -----

!X = tensor<?x4xf32>
func.func @once_for_each_token(%x: !X {mc2.sequence = 0}) -> !X {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %length = tensor.dim %x, %c0 : !X
  // expected-error @+1 {{repeats according to the size of a sequence}}
  %y = scf.for %i = %c0 to %length step %c1 iter_args(%h = %x) -> !X {
    %twice = arith.addf %h, %h : !X
    scf.yield %twice : !X
  }
  return %y : !X
}

// -----

// The mean reaches the result only in the third iteration.
!X = tensor<?x4xf32>
func.func @late(%x: !X, %count: index) -> !X {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %zeros = arith.constant dense<0.0> : tensor<4xf32>
  %y:3 = scf.for %i = %c0 to %count step %c1 iter_args(%a = %x, %b = %x, %c = %x) -> (!X, !X, !X) {
    // expected-error @+1 {{reduces across the batch}}
    %sum = linalg.reduce { arith.addf } ins(%x : !X) outs(%zeros : tensor<4xf32>) dimensions = [0]
    %all = linalg.broadcast ins(%sum : tensor<4xf32>) outs(%x : !X) dimensions = [0]
    scf.yield %b, %c, %all : !X, !X, !X
  }
  return %y#0 : !X
}

// -----

!X = tensor<?x4xf32>
func.func @skips_a_column(%x: !X, %column: tensor<?xf32>) -> !X {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c4 = arith.constant 4 : index
  %m = tensor.dim %x, %c0 : !X
  %none = tensor.empty(%m) : !X
  %y = scf.for %i = %c1 to %c4 step %c1 iter_args(%all = %none) -> !X {
    %more = tensor.insert_slice %column into %all[0, %i] [%m, 1] [1, 1] : tensor<?xf32> into !X
    scf.yield %more : !X
  }
  // expected-error @+1 {{returns a tensor that the slices written to it are not known to cover}}
  return %y : !X
}

// -----

shard.grid @ranks(shape = ?)
!X = tensor<?x4xf32>
func.func @collective_in_a_branch(%x: !X, %is: i1) -> !X {
  %y = scf.if %is -> !X {
    // expected-error @+1 {{cannot be in a branch, which the ranks could take differently}}
    %sum = shard.all_reduce %x on @ranks grid_axes = [0] : !X -> !X
    scf.yield %sum : !X
  } else {
    scf.yield %x : !X
  }
  return %y : !X
}

// -----

!Q = tensor<?x?x3x8xf32>
!M = tensor<?x?x3x3xf32>
func.func @mask_with_the_batch_as_heads(%q: !Q {mc2.batch = 0}, %mask: !M {mc2.batch = 1}, %scale: f32) -> !Q {
  // expected-error @+1 {{has a mask whose dimension 1 is not known to count the tokens of the queries}}
  %y = mc2.attention %q, %q, %q scale(%scale) mask(%mask : !M) : !Q, !Q, !Q -> !Q
  return %y : !Q
}
