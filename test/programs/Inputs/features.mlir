shard.grid @ranks(shape = ?)
!M = tensor<?x?xf32>
!V = tensor<?xf32>
#each = affine_map<(m, n) -> (m, n)>
#row = affine_map<(m, n) -> (m)>

func.func private @zeros(%rows: !M, %columns: !M) -> !M {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %m = tensor.dim %rows, %c0 : !M
  %n = tensor.dim %columns, %c1 : !M
  %zero = arith.constant 0.0 : f32
  %y = tensor.splat %zero[%m, %n] : !M
  return %y : !M
}

func.func private @product(%x: !M, %w: !M) -> !M {
  %zeros = call @zeros(%x, %w) : (!M, !M) -> !M
  %y = linalg.matmul ins(%x, %w : !M, !M) outs(%zeros : !M) -> !M
  return %y : !M
}

func.func @sequence_parallel(%x: !M {mc2.shard = 0}, %up: !M {mc2.shard = 1},
    %down: !M {mc2.shard = 0}) -> (!M {mc2.shard = 0}) {
  %all = shard.all_gather %x on @ranks grid_axes = [0] gather_axis = 0 : !M -> !M
  %hidden = call @product(%all, %up) : (!M, !M) -> !M
  %active = math.absf %hidden : !M
  %part = call @product(%active, %down) : (!M, !M) -> !M
  %sum = shard.reduce_scatter %part on @ranks grid_axes = [0] scatter_axis = 0 : !M -> !M
  %y = arith.addf %sum, %x : !M
  return %y : !M
}

func.func @by_columns(%x: !M {mc2.shard = 1}, %w: !M {mc2.shard = 0}) -> !M {
  %part = call @product(%x, %w) : (!M, !M) -> !M
  %own = shard.reduce_scatter %part on @ranks grid_axes = [0] scatter_axis = 1 : !M -> !M
  %y = shard.all_gather %own on @ranks grid_axes = [0] gather_axis = 1 : !M -> !M
  return %y : !M
}

func.func @largest_of_ranks(%x: !M {mc2.shard = 0}) -> !M {
  %y = shard.all_reduce %x on @ranks grid_axes = [0] reduction = max : !M -> !M
  return %y : !M
}

func.func @embedding(%ids: tensor<?xi32>, %table: tensor<?x20xf16> {mc2.batch = []},
    %mask: tensor<?xi1> {mc2.batch = 0}) -> tensor<?x20xf16> {
  %c0 = arith.constant 0 : index
  %m = tensor.dim %ids, %c0 : tensor<?xi32>
  %out = tensor.empty(%m) : tensor<?x20xf16>
  %none = arith.constant 0.1 : f16
  %y = linalg.generic {indexing_maps = [#row, #row, #each], iterator_types = ["parallel", "parallel"]}
      ins(%ids, %mask : tensor<?xi32>, tensor<?xi1>) outs(%out : tensor<?x20xf16>) {
    ^bb0(%id: i32, %isReal: i1, %unused: f16):
      %row = arith.index_cast %id : i32 to index
      %column = linalg.index 1 : index
      %element = tensor.extract %table[%row, %column] : tensor<?x20xf16>
      %chosen = arith.select %isReal, %element, %none : f16
      linalg.yield %chosen : f16
  } -> tensor<?x20xf16>
  return %y : tensor<?x20xf16>
}

func.func @count_ranks(%x: tensor<?xi32> {mc2.shard = 0}) -> !V {
  %twice = arith.addi %x, %x : tensor<?xi32>
  %quotients = arith.divsi %twice, %x : tensor<?xi32>
  %twos = arith.sitofp %quotients : tensor<?xi32> to !V
  %y = shard.all_reduce %twos on @ranks grid_axes = [0] {mc2.meant} : !V -> !V
  return %y : !V
}

func.func @arg_max(%x: !M) -> (tensor<?xi64>, !V) {
  %c0 = arith.constant 0 : index
  %m = tensor.dim %x, %c0 : !M
  %lowest = arith.constant 0xFF800000 : f32
  %none = arith.constant -1 : i64
  %values = tensor.splat %lowest[%m] : !V
  %indices = tensor.splat %none[%m] : tensor<?xi64>
  %y:2 = linalg.generic {indexing_maps = [#each, #row, #row], iterator_types = ["parallel", "reduction"]}
      ins(%x : !M) outs(%indices, %values : tensor<?xi64>, !V) {
    ^bb0(%element: f32, %where: i64, %best: f32):
      %column = linalg.index 1 : index
      %here = arith.index_cast %column : index to i64
      %wins = arith.cmpf ogt, %element, %best : f32
      %nextWhere = arith.select %wins, %here, %where : i64
      %nextBest = arith.maximumf %element, %best : f32
      linalg.yield %nextWhere, %nextBest : i64, f32
  } -> (tensor<?xi64>, !V)
  return %y#0, %y#1 : tensor<?xi64>, !V
}

func.func @convolution(%x: tensor<?x30x5xf32>) -> tensor<?x30x2xf32> {
  %c0 = arith.constant 0 : index
  %m = tensor.dim %x, %c0 : tensor<?x30x5xf32>
  %zero = arith.constant 0.0 : f32
  %padded = tensor.pad %x low[0, 1, 0] high[0, 0, 0] {
  ^bb0(%b: index, %w: index, %c: index):
    tensor.yield %zero : f32
  } : tensor<?x30x5xf32> to tensor<?x31x5xf32>
  %filter = arith.constant dense<[[[1.1, 2.], [3., 4.], [5., 6.], [7., 8.], [9., 0.3]],
                                  [[0.7, 1.], [2., 3.], [4., 5.], [6., 7.], [8., 0.9]]]> : tensor<2x5x2xf32>
  %zeros = tensor.splat %zero[%m] : tensor<?x30x2xf32>
  %y = linalg.conv_1d_nwc_wcf ins(%padded, %filter : tensor<?x31x5xf32>, tensor<2x5x2xf32>)
      outs(%zeros : tensor<?x30x2xf32>) -> tensor<?x30x2xf32>
  return %y : tensor<?x30x2xf32>
}

// As front ends write a mean that keeps its dimension.
func.func @centered(%x: tensor<?x70xf32>, %shift: f32) -> tensor<?x70xf32> {
  %c0 = arith.constant 0 : index
  %m = tensor.dim %x, %c0 : tensor<?x70xf32>
  %zero = arith.constant 0.0 : f32
  %wide = arith.constant 70.0 : f64
  %zeros = tensor.splat %zero[%m] : tensor<?x1xf32>
  %sums = linalg.generic {indexing_maps = [#each, affine_map<(m, n) -> (m, 0)>], iterator_types = ["parallel", "reduction"]}
      ins(%x : tensor<?x70xf32>) outs(%zeros : tensor<?x1xf32>) {
    ^bb0(%element: f32, %sum: f32):
      %next = arith.addf %element, %sum : f32
      linalg.yield %next : f32
  } -> tensor<?x1xf32>
  %offset = math.exp %shift : f32
  %y = linalg.generic {indexing_maps = [affine_map<(m, n) -> (m, 0)>, #each], iterator_types = ["parallel", "parallel"]}
      ins(%sums : tensor<?x1xf32>) outs(%x : tensor<?x70xf32>) {
    ^bb0(%sum: f32, %element: f32):
      %count = arith.truncf %wide : f64 to f32
      %mean = arith.divf %sum, %count : f32
      %difference = arith.subf %element, %mean : f32
      %shifted = arith.addf %difference, %offset : f32
      linalg.yield %shifted : f32
  } -> tensor<?x70xf32>
  return %y : tensor<?x70xf32>
}

!Cache = tensor<?x?x4xf32>

func.func @append(%cache: !Cache {mc2.sequence = 1}, %new: !Cache {mc2.sequence = 1}) -> !Cache {
  %y = tensor.concat dim(1) %cache, %new : (!Cache, !Cache) -> !Cache
  return %y : !Cache
}

func.func @write_at(%cache: !Cache {mc2.sequence = 1}, %new: !Cache {mc2.sequence = 1},
    %position: index) -> !Cache {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %batch = tensor.dim %cache, %c0 : !Cache
  %count = tensor.dim %new, %c1 : !Cache
  %y = tensor.insert_slice %new into %cache[0, %position, 0] [%batch, %count, 4] [1, 1, 1]
      : !Cache into !Cache
  return %y : !Cache
}

// A result for the whole batch may depend on it.
func.func @gradient(%x: !M, %errors: !M) -> (!M, tensor<f32>) {
  %c1 = arith.constant 1 : index
  %k = tensor.dim %x, %c1 : !M
  %n = tensor.dim %errors, %c1 : !M
  %zero = arith.constant 0.0 : f32
  %zeros = tensor.splat %zero[%k, %n] : !M
  %y = linalg.matmul indexing_maps = [affine_map<(k, n, m) -> (m, k)>, affine_map<(k, n, m) -> (m, n)>,
                                      affine_map<(k, n, m) -> (k, n)>]
      ins(%x, %errors : !M, !M) outs(%zeros : !M) -> !M
  %none = tensor.splat %zero : tensor<f32>
  %total = linalg.reduce { arith.addf } ins(%errors : !M) outs(%none : tensor<f32>) dimensions = [0, 1]
  return %y, %total : !M, tensor<f32>
}

!Integers = tensor<?xi32>

func.func @integers(%x: !V, %divisors: !Integers) -> (!Integers, !Integers, !Integers) {
  %y = arith.fptosi %x : !V to !Integers
  %quotients = arith.divsi %y, %divisors : !Integers
  %shifted = arith.shli %y, %divisors : !Integers
  return %y, %quotients, %shifted : !Integers, !Integers, !Integers
}

func.func @roundings(%x: !V) -> (!V, !V, !V) {
  %y = math.round %x : !V
  %cut = math.trunc %x : !V
  %zeros = arith.subf %y, %cut : !V
  %larger = arith.maxnumf %x, %zeros : !V
  return %y, %cut, %larger : !V, !V, !V
}

func.func @new_and_old(%x: tensor<4xf32>, %first: tensor<1xf32>) -> (tensor<4xf32>, tensor<4xf32>) {
  %old = arith.negf %x : tensor<4xf32>
  %new = tensor.insert_slice %first into %old[0] [1] [1] : tensor<1xf32> into tensor<4xf32>
  return %new, %old : tensor<4xf32>, tensor<4xf32>
}

!Tokens = tensor<?x?x?xf32>

// As front ends write a linear layer: flattened, with sizes as i64, and checked.
func.func @flattened(%x: !Tokens {mc2.batch = [0, 1], mc2.shard = 2}, %w: !M {mc2.shard = 0}) -> !Tokens {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %batch = tensor.dim %x, %c0 : !Tokens
  %length = tensor.dim %x, %c1 : !Tokens
  %columns = tensor.dim %w, %c1 : !M
  %wide = arith.index_cast %batch : index to i64
  %again = arith.index_cast %wide : i64 to index
  %hasTokens = arith.cmpi sgt, %length, %c0 : index
  cf.assert %hasTokens, "there are no tokens"
  %rows = tensor.collapse_shape %x [[0, 1], [2]] : !Tokens into !M
  %product = call @product(%rows, %w) : (!M, !M) -> !M
  %part = tensor.expand_shape %product [[0, 1], [2]] output_shape [%again, %length, %columns] : !M into !Tokens
  %y = shard.all_reduce %part on @ranks grid_axes = [0] : !Tokens -> !Tokens
  return %y : !Tokens
}

func.func @largest_of_columns(%x: !M {mc2.shard = 1}) -> !V {
  %c0 = arith.constant 0 : index
  %m = tensor.dim %x, %c0 : !M
  %lowest = arith.constant 0xFF800000 : f32
  %start = tensor.splat %lowest[%m] : !V
  %own = linalg.reduce { arith.maximumf } ins(%x : !M) outs(%start : !V) dimensions = [1]
  %y = shard.all_reduce %own on @ranks grid_axes = [0] reduction = max : !V -> !V
  return %y : !V
}

func.func @corner_of_square(%x: tensor<1xf32>, %side: f32) -> tensor<1xf32> {
  %c0 = arith.constant 0 : index
  %whole = arith.fptosi %side : f32 to i64
  %n = arith.index_cast %whole : i64 to index
  %element = tensor.extract %x[%c0] : tensor<1xf32>
  %square = tensor.splat %element[%n, %n] : !M
  %y = tensor.extract_slice %square[1, 1] [1, 1] [1, 1] : !M to tensor<1xf32>
  return %y : tensor<1xf32>
}
