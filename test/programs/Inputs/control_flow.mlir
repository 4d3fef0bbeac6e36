shard.grid @ranks(shape = ?)
!X = tensor<?x16xf32>
!W = tensor<16x16xf32>
!Steps = tensor<?x?x16xf32>

func.func @layers(%x: !X {mc2.batch = 0}, %w: tensor<?x16x16xf32>) -> !X {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %count = tensor.dim %w, %c0 : tensor<?x16x16xf32>
  %y = scf.for %layer = %c0 to %count step %c1 iter_args(%h = %x) -> !X {
    %own = tensor.extract_slice %w[%layer, 0, 0] [1, 16, 16] [1, 1, 1] : tensor<?x16x16xf32> to !W
    %product = mc2.matmul %h, %own : !X, !W -> !X
    %next = arith.addf %product, %h : !X
    scf.yield %next : !X
  }
  return %y : !X
}

func.func @recurrent(%x: !Steps {mc2.batch = 0, mc2.sequence = 1}, %w: !W) -> (!Steps, !X) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %zero = arith.constant 0.0 : f32
  %m = tensor.dim %x, %c0 : !Steps
  %length = tensor.dim %x, %c1 : !Steps
  %start = tensor.splat %zero[%m] : !X
  %none = tensor.empty(%m, %length) : !Steps
  %y, %last = scf.for %t = %c0 to %length step %c1 iter_args(%all = %none, %h = %start) -> (!Steps, !X) {
    %token = tensor.extract_slice %x[0, %t, 0] [%m, 1, 16] [1, 1, 1] : !Steps to !X
    %product = mc2.matmul %h, %w : !X, !W -> !X
    %next = arith.addf %product, %token : !X
    %more = tensor.insert_slice %next into %all[0, %t, 0] [%m, 1, 16] [1, 1, 1] : !X into !Steps
    scf.yield %more, %next : !Steps, !X
  }
  return %y, %last : !Steps, !X
}

// Each carried tensor takes the place of another, and an input is read again afterwards.
func.func @rotate(%x: !X, %begin: i32, %end: i32, %step: i32) -> (!X, !X, !X) {
  %twice = arith.addf %x, %x : !X
  %a, %b, %c = scf.for %i = %begin to %end step %step
      iter_args(%p = %x, %q = %twice, %r = %twice) -> (!X, !X, !X) : i32 {
    %sum = arith.addf %p, %r : !X
    scf.yield %q, %p, %sum : !X, !X, !X
  }
  %y = arith.subf %c, %twice : !X
  return %a, %b, %y : !X, !X, !X
}

func.func @optional(%x: !X, %w: !W, %count: index, %from: index) -> !X {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %y = scf.for %i = %c0 to %count step %c1 iter_args(%h = %x) -> !X {
    %is = arith.cmpi sge, %i, %from : index
    %next = scf.if %is -> !X {
      %product = mc2.matmul %h, %w : !X, !W -> !X
      scf.yield %product : !X
    } else {
      scf.yield %h : !X
    }
    scf.yield %next : !X
  }
  return %y : !X
}

func.func @parallel(%x: !X, %up: tensor<16x?xf32> {mc2.shard = 1},
                    %down: tensor<?x16xf32> {mc2.shard = 0}) -> !X {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c3 = arith.constant 3 : index
  %y = scf.for %i = %c0 to %c3 step %c1 iter_args(%h = %x) -> !X {
    %wide = mc2.matmul %h, %up : !X, tensor<16x?xf32> -> tensor<?x?xf32>
    %part = mc2.matmul %wide, %down : tensor<?x?xf32>, tensor<?x16xf32> -> !X
    %sum = shard.all_reduce %part on @ranks grid_axes = [0] : !X -> !X
    scf.yield %sum : !X
  }
  return %y : !X
}

// The branch that is not taken would read out of bounds, and divide by 0.
func.func @guarded(%ids: tensor<?xi64>, %table: tensor<4xi64>) -> tensor<?xi64> {
  %zero = arith.constant 0 : i64
  %y = linalg.map ins(%ids : tensor<?xi64>) outs(%ids : tensor<?xi64>) (%id: i64, %out: i64) {
    %is = arith.cmpi sgt, %id, %zero : i64
    %value = scf.if %is -> i64 {
      %index = arith.index_cast %id : i64 to index
      %entry = tensor.extract %table[%index] : tensor<4xi64>
      %quotient = arith.divsi %entry, %id : i64
      scf.yield %quotient : i64
    } else {
      scf.yield %id : i64
    }
    linalg.yield %value : i64
  }
  return %y : tensor<?xi64>
}
