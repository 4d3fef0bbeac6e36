!X = tensor<?x?xf32>
!I = tensor<?x?xi64>
#each = affine_map<(m, n) -> (m, n)>

func.func @sorted(%x: !X, %places: !I) -> (!X, !I, !I) {
  %y, %rising = tm_tensor.sort dimension(1) outs(%x, %places : !X, !I) {
  ^bb0(%a: f32, %b: f32, %i: i64, %j: i64):
    %stays = arith.cmpf ole, %a, %b : f32
    tm_tensor.yield %stays : i1
  } -> !X, !I
  %z, %falling = tm_tensor.sort dimension(1) outs(%x, %places : !X, !I) {
  ^bb0(%a: f32, %b: f32, %i: i64, %j: i64):
    %stays = arith.cmpf oge, %a, %b : f32
    tm_tensor.yield %stays : i1
  } -> !X, !I
  return %y, %rising, %falling : !X, !I, !I
}

func.func @running(%x: !X) -> !X {
  %c0 = arith.constant 0 : index
  %m = tensor.dim %x, %c0 : !X
  %none = tensor.empty(%m) : tensor<?xf32>
  %y, %last = tm_tensor.scan dimension(1) inclusive(true) ins(%x : !X) outs(%x, %none : !X, tensor<?xf32>) {
  ^bb0(%before: f32, %element: f32):
    %next = arith.subf %before, %element : f32
    tm_tensor.yield %next : f32
  } -> !X, tensor<?xf32>
  return %y : !X
}

func.func @scattered(%x: tensor<3x4x?xf32> {mc2.batch = 2}, %updates: tensor<?x1x?xf32>,
                     %indices: tensor<?x2xi32>) -> tensor<3x4x?xf32> {
  %y = tm_tensor.scatter {dimension_map = array<i64: 1, 0>} unique_indices(false)
      ins(%updates, %indices : tensor<?x1x?xf32>, tensor<?x2xi32>) outs(%x : tensor<3x4x?xf32>) {
  ^bb0(%update: f32, %old: f32):
    %new = arith.subf %update, %old : f32
    tm_tensor.yield %new : f32
  } -> tensor<3x4x?xf32>
  return %y : tensor<3x4x?xf32>
}

func.func @in_f64(%x: !X) -> tensor<?xf32> {
  %c0 = arith.constant 0 : index
  %m = tensor.dim %x, %c0 : !X
  %tenth = arith.constant 0.1 : f64
  %start = tensor.splat %tenth[%m] : tensor<?xf64>
  %wide = arith.extf %x : !X to tensor<?x?xf64>
  %sum = linalg.reduce { arith.addf } ins(%wide : tensor<?x?xf64>) outs(%start : tensor<?xf64>) dimensions = [1]
  %root = math.sqrt %sum : tensor<?xf64>
  %y = arith.truncf %root : tensor<?xf64> to tensor<?xf32>
  return %y : tensor<?xf32>
}

func.func @transposed(%x: tensor<2x?x?xf16> {mc2.batch = []}) -> tensor<2x?x?xf32> {
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %rows = tensor.dim %x, %c1 : tensor<2x?x?xf16>
  %columns = tensor.dim %x, %c2 : tensor<2x?x?xf16>
  %room = tensor.empty(%columns, %rows) : tensor<2x?x?xf16>
  %narrow = linalg.transpose ins(%x : tensor<2x?x?xf16>) outs(%room : tensor<2x?x?xf16>)
      permutation = [0, 2, 1]
  %y = arith.extf %narrow : tensor<2x?x?xf16> to tensor<2x?x?xf32>
  return %y : tensor<2x?x?xf32>
}
