// RUN: mc2-opt %s --mc2-batch-invariance --mc2-verify-invariance --split-input-file \
// RUN:   --verify-diagnostics | FileCheck %s

#each = affine_map<(m, n) -> (m, n)>
#column = affine_map<(m, n) -> (n)>
!X = tensor<?x8xf32>

// expected-note @+1 {{the dimension comes from arg0, whose first one is the batch unless mc2.batch or mc2.sequence says otherwise}}
func.func @batch_statistics(%x: !X) -> !X {
  %zeros = arith.constant dense<0.0> : tensor<8xf32>
  // expected-error @+1 {{this op reduces across the batch, and that reaches a token's result}}
  %sums = linalg.reduce { arith.addf } ins(%x : !X) outs(%zeros : tensor<8xf32>) dimensions = [0]
  // expected-note @+1 {{its result flows through here}}
  %all = linalg.broadcast ins(%sums : tensor<8xf32>) outs(%x : !X) dimensions = [0]
  // expected-note @+1 {{its result flows through here}}
  %y = arith.subf %x, %all : !X
  // expected-note @+1 {{it is returned here; if this is intended, mark the op with {mc2.meant}}}
  return %y : !X
}

// -----

!X = tensor<?x8xf32>

// CHECK: @marked({{.*}}, mc2.invariance = "excepted"}
func.func @marked(%x: !X) -> !X {
  %y = linalg.softmax {mc2.meant} dimension(0) ins(%x : !X) outs(%x : !X) -> !X
  return %y : !X
}

// CHECK: @no_batch({{.*}} attributes {mc2.invariance = "unchecked"}
func.func @no_batch(%x: !X {mc2.batch = []}) -> !X {
  %y = linalg.softmax dimension(0) ins(%x : !X) outs(%x : !X) -> !X
  return %y : !X
}

// CHECK: @along_a_sequence({{.*}}, mc2.invariance = "proved"}
func.func @along_a_sequence(%x: !X {mc2.sequence = 0}) -> !X {
  %y = linalg.softmax dimension(0) ins(%x : !X) outs(%x : !X) -> !X
  return %y : !X
}

// Merging the batch with the heads, and splitting it again, loses nothing.
// CHECK: @heads({{.*}}, mc2.invariance = "proved"}
func.func @heads(%x: tensor<?x4x8xf32>) -> tensor<?x4x8xf32> {
  %c0 = arith.constant 0 : index
  %batch = tensor.dim %x, %c0 : tensor<?x4x8xf32>
  %merged = tensor.collapse_shape %x [[0, 1], [2]] : tensor<?x4x8xf32> into !X
  %squares = arith.mulf %merged, %merged : !X
  %split = tensor.expand_shape %squares [[0, 1], [2]] output_shape [%batch, 4, 8] : !X into tensor<?x4x8xf32>
  %y = linalg.softmax dimension(1) ins(%split : tensor<?x4x8xf32>) outs(%x : tensor<?x4x8xf32>) -> tensor<?x4x8xf32>
  return %y : tensor<?x4x8xf32>
}

// -----

// expected-note @+1 {{the dimension comes from arg0}}
func.func @groups_of_tokens(%x: tensor<8xf32> {mc2.batch = 0}) -> tensor<2x4xf32> {
  %groups = tensor.expand_shape %x [[0, 1]] output_shape [2, 4] : tensor<8xf32> into tensor<2x4xf32>
  // expected-error @+1 {{this op reduces across the batch}}
  %y = mc2.softmax %groups : tensor<2x4xf32>
  // expected-note @+1 {{it is returned here}}
  return %y : tensor<2x4xf32>
}

// -----

// expected-note @+1 {{the dimension comes from arg0}}
func.func @all_pairs(%x: tensor<?x8xf32>) -> tensor<?x?xf32> {
  // expected-error @+1 {{this op pairs each token with the others in the batch}}
  %y = mc2.matmul %x, %x transposed : tensor<?x8xf32>, tensor<?x8xf32> -> tensor<?x?xf32>
  // expected-note @+1 {{it is returned here}}
  return %y : tensor<?x?xf32>
}

// -----

// expected-note @+1 {{the dimension comes from arg0}}
func.func @length(%x: tensor<?x?xf32> {mc2.sequence = 1}) -> tensor<?xf32> {
  // expected-error @+1 {{this op depends on the size of a sequence}}
  %y = mc2.mean %x : tensor<?x?xf32> -> tensor<?xf32>
  // expected-note @+1 {{it is returned here}}
  return %y : tensor<?xf32>
}

// -----

// expected-note @+1 {{the dimension comes from arg0}}
func.func @index(%x: tensor<?xi64> {mc2.sequence = 0}) -> tensor<?xi64> {
  %y = linalg.generic {indexing_maps = [affine_map<(t) -> (t)>], iterator_types = ["parallel"]}
      outs(%x : tensor<?xi64>) {
    ^bb0(%unused: i64):
      // expected-error @+1 {{this op depends on an element's index in a sequence}}
      %t = linalg.index 0 : index
      %position = arith.index_cast %t : index to i64
      linalg.yield %position : i64
  } -> tensor<?xi64>
  // expected-note @+1 {{it is returned here}}
  return %y : tensor<?xi64>
}

// -----

// expected-note @+1 {{the dimension comes from arg0}}
func.func @tensor_cores_along_a_sequence(%p: tensor<1x?xf16> {mc2.sequence = 1},
    %v: tensor<?x8xf16>) -> tensor<1x8xf16> {
  // expected-error @+1 {{this reduction has no fixed order: it runs along a sequence, and #mc2.tensor_cores shifts with the length}}
  %y = mc2.matmul %p, %v order(#mc2.tensor_cores) : tensor<1x?xf16>, tensor<?x8xf16> -> tensor<1x8xf16>
  return %y : tensor<1x8xf16>
}

// -----

// expected-note @+1 {{the dimension comes from arg1}}
func.func @tree_along_a_sequence(%comm: !mc2.comm, %p: tensor<1x?xf32> {mc2.sequence = 1},
    %v: tensor<?x8xf32>) -> tensor<1x8xf32> {
  // expected-error @+1 {{this reduction has no fixed order: it runs along a sequence, and #mc2.halving<leaf = 128> shifts with the length}}
  %y = mc2.matmul_all_reduce %p, %v across(%comm) : tensor<1x?xf32>, tensor<?x8xf32> -> tensor<1x8xf32>
  return %y : tensor<1x8xf32>
}

// -----

shard.grid @ranks(shape = 2)
!M = tensor<4x4xf32>

func.func @bias_before_the_sum(%x: !M, %w: !M, %bias: !M) -> !M {
  %zeros = arith.constant dense<0.0> : !M
  // expected-remark @+2 {{not fused with the sum over ranks that it feeds: 'arith.addf' stands between them}}
  // expected-note @+1 {{each rank reduces here}}
  %part = linalg.matmul ins(%x, %w : !M, !M) outs(%zeros : !M) -> !M
  // expected-note @+1 {{its result flows through here}}
  %biased = arith.addf %part, %bias : !M
  // expected-error @+2 {{this sum over ranks is tied to the split}}
  // expected-note @+1 {{if this is intended}}
  %y = shard.all_reduce %biased on @ranks grid_axes = [0] : !M -> !M
  return %y : !M
}

// -----

shard.grid @ranks(shape = 2)
!M = tensor<4x4xf32>

// CHECK: @bias_for_each_rank({{.*}}, mc2.invariance = "excepted"}
func.func @bias_for_each_rank(%x: !M {mc2.shard = 1}, %w: !M, %bias: !M) -> !M {
  // expected-remark @+1 {{not fused with the sum over ranks that it feeds: it does not start from zero}}
  %part = linalg.matmul ins(%x, %w : !M, !M) outs(%bias : !M) -> !M
  %y = shard.all_reduce %part on @ranks grid_axes = [0] {mc2.meant} : !M -> !M
  return %y : !M
}

// -----

// expected-note @+1 {{the dimension comes from arg0}}
func.func @softmax_of_a_shard(%x: tensor<?x8xf32> {mc2.shard = 1}) -> tensor<?x8xf32> {
  // expected-error @+1 {{this op reduces across a dimension that is split among the ranks, and so a result is tied to the split}}
  %y = mc2.softmax %x : tensor<?x8xf32>
  // expected-note @+1 {{it is returned here}}
  return %y : tensor<?x8xf32>
}

// -----

// expected-note @+1 {{the dimension comes from arg1}}
func.func @interleaved_shards(%comm: !mc2.comm, %x: tensor<1x2x4xf32> {mc2.shard = 2},
    %w: tensor<8x8xf32>) -> tensor<1x8xf32> {
  %merged = tensor.collapse_shape %x [[0], [1, 2]] : tensor<1x2x4xf32> into tensor<1x8xf32>
  // expected-error @+1 {{this op reduces across a dimension that is split among the ranks}}
  %y = mc2.matmul_all_reduce %merged, %w across(%comm) : tensor<1x8xf32>, tensor<8x8xf32> -> tensor<1x8xf32>
  // expected-note @+1 {{it is returned here}}
  return %y : tensor<1x8xf32>
}

// -----

// expected-note @+1 {{the dimension comes from arg0}}
func.func @position_table(%x: tensor<?xf32> {mc2.sequence = 0}, %table: tensor<8xf32>) -> tensor<?xf32> {
  %c0 = arith.constant 0 : index
  %length = tensor.dim %x, %c0 : tensor<?xf32>
  // expected-error @+1 {{this op takes by their index the elements for a sequence}}
  %y = tensor.extract_slice %table[0] [%length] [1] : tensor<8xf32> to tensor<?xf32>
  // expected-note @+1 {{it is returned here}}
  return %y : tensor<?xf32>
}

// -----

// expected-note @+1 {{the dimension comes from arg0}}
func.func @constant_for_each_token(%x: tensor<2xf32> {mc2.batch = 0}) -> tensor<2xf32> {
  // expected-error @+1 {{this op has a value for each index in the batch}}
  %table = arith.constant dense<[1.0, 2.0]> : tensor<2xf32>
  // expected-note @+1 {{its result flows through here}}
  %y = arith.addf %x, %table : tensor<2xf32>
  // expected-note @+1 {{it is returned here}}
  return %y : tensor<2xf32>
}

// -----

func.func @mixing_reshape(%x: tensor<?x2xf32>) -> tensor<2x?xf32> {
  %c0 = arith.constant 0 : index
  %batch = tensor.dim %x, %c0 : tensor<?x2xf32>
  %flat = tensor.collapse_shape %x [[0, 1]] : tensor<?x2xf32> into tensor<?xf32>
  // expected-error @+1 {{this op regroups the elements of different tokens in the batch}}
  %y = tensor.expand_shape %flat [[0, 1]] output_shape [2, %batch] : tensor<?xf32> into tensor<2x?xf32>
  // expected-note @+1 {{it is returned here}}
  return %y : tensor<2x?xf32>
}

// -----

// expected-note @+1 {{the dimension comes from arg0}}
func.func @through_a_size(%x: tensor<?xindex>, %table: tensor<8xf32>) -> tensor<?xindex> {
  %c0 = arith.constant 0 : index
  // expected-error @+1 {{this op picks by its index an element of the batch}}
  %first = tensor.extract %x[%c0] : tensor<?xindex>
  %slice = tensor.extract_slice %table[0] [%first] [1] : tensor<8xf32> to tensor<?xf32>
  // expected-note @+1 {{its result flows through here}}
  %size = tensor.dim %slice, %c0 : tensor<?xf32>
  // expected-note @+1 {{its result flows through here}}
  %y = linalg.fill ins(%size : index) outs(%x : tensor<?xindex>) -> tensor<?xindex>
  // expected-note @+1 {{it is returned here}}
  return %y : tensor<?xindex>
}

// -----

// expected-note @+1 {{the dimension comes from arg0}}
func.func @second_token(%x: tensor<?xf32> {mc2.sequence = 0}) -> tensor<f32> {
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %place = arith.subi %c2, %c1 : index
  // expected-error @+1 {{this op picks by its index an element of a sequence}}
  %element = tensor.extract %x[%place] : tensor<?xf32>
  %y = tensor.from_elements %element : tensor<f32>
  // expected-note @+1 {{it is returned here}}
  return %y : tensor<f32>
}

// -----

// expected-note @+1 {{the dimension comes from arg0}}
func.func @write_at_the_end(%x: tensor<?xf32> {mc2.sequence = 0}, %last: tensor<1xf32>) -> tensor<?xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %length = tensor.dim %x, %c0 : tensor<?xf32>
  %place = arith.subi %length, %c1 : index
  // expected-error @+1 {{this op depends on the size of a sequence}}
  %y = tensor.insert_slice %last into %x[%place] [1] [1] : tensor<1xf32> into tensor<?xf32>
  // expected-note @+1 {{it is returned here}}
  return %y : tensor<?xf32>
}

// -----

func.func @twice(%comm: !mc2.comm, %x: tensor<4xf32>) -> tensor<4xf32> {
  %once = mc2.all_reduce %x across(%comm) : tensor<4xf32> -> tensor<4xf32>
  // expected-error @+1 {{this op adds what is the same on all ranks, and so a result is tied to the split}}
  %y = mc2.all_reduce %once across(%comm) : tensor<4xf32> -> tensor<4xf32>
  // expected-note @+1 {{it is returned here}}
  return %y : tensor<4xf32>
}

// -----

!M = tensor<4x4xf32>

func.func @rows_sharded(%comm: !mc2.comm, %x: !M {mc2.shard = 0}, %w: !M) -> !M {
  // expected-error @+1 {{this op sums over the ranks along a dimension that is not sharded}}
  %y = mc2.matmul_all_reduce %x, %w across(%comm) : !M, !M -> !M
  // expected-note @+1 {{it is returned here}}
  return %y : !M
}

// -----

func.func @unknown(%x: tensor<8xf32>) -> tensor<2x4xf32> {
  // expected-error @+2 {{'builtin.unrealized_conversion_cast' is unknown to the check of invariance}}
  // expected-note @+1 {{docs/guide/programs.md lists the ops}}
  %y = builtin.unrealized_conversion_cast %x : tensor<8xf32> to tensor<2x4xf32>
  return %y : tensor<2x4xf32>
}

// -----

!X = tensor<?x8xf32>
!Ids = tensor<?x2xi64>
!Table = tensor<?x?xi64>

func.func @scaled_by_an_experts_load(%comm: !mc2.comm, %x: !X {mc2.batch = 0}, %ids: !Ids,
                                     %active: tensor<?xi1>, %own: index) -> !X {
  // expected-error @+1 {{this op counts the tokens of the batch, and that reaches a token's result}}
  %counts = mc2.count_tokens ids(%ids : !Ids) active(%active : tensor<?xi1>) experts(%own)
      across(%comm) : !Table
  %rows = mc2.dispatch %x ids(%ids : !Ids) active(%active : tensor<?xi1>)
      counts(%counts : !Table) across(%comm) : !X -> !X
  %c0 = arith.constant 0 : index
  %count = tensor.extract %counts[%c0, %c0] : !Table
  %load = arith.sitofp %count : i64 to f32
  // expected-note @+1 {{its result flows through here}}
  %y = linalg.fill ins(%load : f32) outs(%rows : !X) -> !X
  // expected-note @+1 {{it is returned here; if this is intended, mark the op with {mc2.meant}}}
  return %y : !X
}

// -----

!X = tensor<?x8xf32>

// expected-note @+1 {{the dimension comes from arg0}}
func.func @grouped_by_the_batch_size(%x: !X {mc2.batch = 0}, %w: tensor<2x8x8xf32>) -> !X {
  %c0 = arith.constant 0 : index
  %rows = tensor.dim %x, %c0 : !X
  // expected-error @+1 {{this op depends on the size of the batch, and that reaches a token's result}}
  %count = arith.index_cast %rows : index to i64
  %room = tensor.empty() : tensor<2xi64>
  %counts = linalg.fill ins(%count : i64) outs(%room : tensor<2xi64>) -> tensor<2xi64>
  // expected-note @+1 {{its result flows through here}}
  %y = mc2.grouped_matmul %x, %w counts(%counts : tensor<2xi64>) : !X, tensor<2x8x8xf32> -> !X
  // expected-note @+1 {{it is returned here}}
  return %y : !X
}

// -----

!M = tensor<?x?xf32>
!Codes = tensor<?x?xi8>

// expected-note @+1 {{the dimension comes from arg1}}
func.func @groups_from_each_ranks_first_row(%comm: !mc2.comm, %x: !M {mc2.shard = 1, mc2.batch = 0},
    %w: !Codes {mc2.shard = 0}, %scale: !M) -> !M {
  %group = arith.constant 32 : i64
  %zero = arith.constant 0 : i64
  // expected-error @+1 {{this op depends on an element's index in a dimension that is split among the ranks}}
  %weights = mc2.dequantize %w, %scale, %scale group(%group, %zero) : !Codes, !M, !M -> !M
  // expected-note @+1 {{its result flows through here}}
  %y = mc2.matmul_all_reduce %x, %weights across(%comm) : !M, !M -> !M
  // expected-note @+1 {{it is returned here}}
  return %y : !M
}

// -----

!X = tensor<?x?xf32>

func.func @sequence_first(%x: !X {mc2.batch = 0, mc2.sequence = 1}) -> !X {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %batch = tensor.dim %x, %c0 : !X
  %length = tensor.dim %x, %c1 : !X
  %flat = tensor.collapse_shape %x [[0, 1]] : !X into tensor<?xf32>
  // expected-error @+1 {{this op regroups the elements of different tokens in the batch}}
  %y = tensor.expand_shape %flat [[0, 1]] output_shape [%length, %batch] : tensor<?xf32> into !X
  // expected-note @+1 {{it is returned here}}
  return %y : !X
}

// -----

// The result has no batch dimension, and yet it is no loss.
// expected-note @+1 {{the dimension comes from arg0}}
func.func @origin_lost(%x: tensor<?xf32> {mc2.batch = 0}, %ids: tensor<4xindex>) -> tensor<4xf32> {
  %y = tensor.generate {
  ^bb0(%place: index):
    %id = tensor.extract %ids[%place] : tensor<4xindex>
    // expected-error @+1 {{this op picks by its index an element of the batch}}
    %element = tensor.extract %x[%id] : tensor<?xf32>
    tensor.yield %element : f32
  } : tensor<4xf32>
  // expected-note @+1 {{it is returned here}}
  return %y : tensor<4xf32>
}

// -----

!M = tensor<?x?xf32>

// expected-note @+1 {{the dimension comes from arg1}}
func.func @pairs_across_ranks(%comm: !mc2.comm, %x: !M {mc2.shard = 0}) -> !M {
  %all = mc2.all_gather %x across(%comm) : !M -> !M
  // expected-error @+1 {{this op pairs each token with the others in the batch}}
  %y = mc2.matmul %x, %all transposed : !M, !M -> !M
  // expected-note @+1 {{it is returned here}}
  return %y : !M
}

// -----

!M = tensor<?x?xf32>

func.func @gathered_along_other_rows(%comm: !mc2.comm, %x: !M {mc2.shard = 1}) -> !M {
  // expected-error @+1 {{this op gathers along a dimension that is not sharded, and so a result is tied to the split}}
  %y = mc2.all_gather %x across(%comm) : !M -> !M
  // expected-note @+1 {{it is returned here}}
  return %y : !M
}

// -----

// expected-warning @+1 {{nothing is proved about unmarked, since no dimension is known to be its batch; mark one, as in --batch arg0=0}}
func.func @unmarked(%x: tensor<4x8xf32>) -> tensor<4x8xf32> {
  // CHECK: @unmarked({{.*}} attributes {mc2.invariance = "unchecked"}
  return %x : tensor<4x8xf32>
}

// A loss is not among the tensors that the verdict covers.
// CHECK: @loss({{.*}} attributes {mc2.covers = {batch = {arg0 = [0], y = [0]}}, mc2.invariance = "proved"}
func.func @loss(%x: tensor<?xf32>) -> (tensor<?xf32>, tensor<f32>) {
  %zero = arith.constant dense<0.0> : tensor<f32>
  %sum = linalg.reduce { arith.addf } ins(%x : tensor<?xf32>) outs(%zero : tensor<f32>) dimensions = [0]
  return %x, %sum : tensor<?xf32>, tensor<f32>
}

// -----

!M = tensor<2x2xi8>

func.func @constant_for_each_request(%x: !M {mc2.batch = 0}) -> !M {
  %same = arith.constant dense_resource<rows_repeat> : !M
  %y = arith.addi %x, %same : !M
  return %y : !M
}

// expected-note @+1 {{the dimension comes from arg0}}
func.func @constant_by_request(%x: !M {mc2.batch = 1}) -> !M {
  // expected-error @+1 {{this op has a value for each index in the batch}}
  %differs = arith.constant dense_resource<rows_repeat> : !M
  // expected-note @+1 {{its result flows through here}}
  %y = arith.addi %x, %differs : !M
  // expected-note @+1 {{it is returned here}}
  return %y : !M
}

{-# dialect_resources: {builtin: {rows_repeat: "0x0100000007090709"}} #-}

// -----

!X = tensor<4x6xf32>
!Y = tensor<6x4xf32>

func.func @shard_changes_place(%x: !X {mc2.shard = 1}) -> !X {
  %all = tensor.collapse_shape %x [[0, 1]] : !X into tensor<24xf32>
  // expected-error @+1 {{this op regroups the elements of different ranks}}
  %cut = tensor.expand_shape %all [[0, 1]] output_shape [6, 4] : tensor<24xf32> into !Y
  // expected-note @+1 {{its result flows through here}}
  %y = linalg.transpose ins(%cut : !Y) outs(%x : !X) permutation = [1, 0]
  // expected-note @+1 {{it is returned here}}
  return %y : !X
}

func.func @shard_in_runs(%x: !X {mc2.shard = 1}) -> (tensor<24xf32> {mc2.shard = 0}) {
  // expected-error @+1 {{this op leaves each rank several runs of a dimension that is split}}
  %y = tensor.collapse_shape %x [[0, 1]] : !X into tensor<24xf32>
  // expected-note @+1 {{it is returned here}}
  return %y : tensor<24xf32>
}
