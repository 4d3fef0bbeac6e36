// A tensor-parallel transformer block in the style of Llama, in upstream dialects
// alone. Each rank holds some heads, and some of the hidden units. A token at a
// negative position is padding.
shard.grid @ranks(shape = ?)

!Tokens = tensor<?x?x96xf32>     // batch x sequence x model
!Heads = tensor<?x?x?x16xf32>    // batch x sequence x head x 16
!Scores = tensor<?x?x?x?xf32>    // batch x head x query x key
!Hidden = tensor<?x?x?xf32>
!Positions = tensor<?x?xi32>
!Gamma = tensor<96xf32>
!ToHeads = tensor<96x?x16xf32>

#each = affine_map<(b, t, n) -> (b, t, n)>
#token = affine_map<(b, t, n) -> (b, t)>
#column = affine_map<(b, t, n) -> (n)>
#linear = [affine_map<(b, t, n, k) -> (b, t, k)>, affine_map<(b, t, n, k) -> (k, n)>,
           affine_map<(b, t, n, k) -> (b, t, n)>]

func.func private @norm(%x: !Tokens, %gamma: !Gamma, %batch: index, %length: index) -> !Tokens {
  %zero = arith.constant 0.0 : f32
  %width = arith.constant 96.0 : f32
  %epsilon = arith.constant 1.0e-6 : f32
  %zeros = tensor.splat %zero[%batch, %length] : tensor<?x?xf32>
  %squares = linalg.reduce ins(%x : !Tokens) outs(%zeros : tensor<?x?xf32>) dimensions = [2]
    (%element: f32, %sum: f32) {
      %square = arith.mulf %element, %element : f32
      %next = arith.addf %sum, %square : f32
      linalg.yield %next : f32
    }
  %y = linalg.generic {indexing_maps = [#token, #column, #each],
                       iterator_types = ["parallel", "parallel", "parallel"]}
      ins(%squares, %gamma : tensor<?x?xf32>, !Gamma) outs(%x : !Tokens) {
    ^bb0(%sum: f32, %gain: f32, %element: f32):
      %mean = arith.divf %sum, %width : f32
      %padded = arith.addf %mean, %epsilon : f32
      %scale = math.rsqrt %padded : f32
      %unit = arith.mulf %element, %scale : f32
      %scaled = arith.mulf %unit, %gain : f32
      linalg.yield %scaled : f32
  } -> !Tokens
  return %y : !Tokens
}

func.func private @to_heads(%x: !Tokens, %w: !ToHeads, %zeros: !Heads) -> !Heads {
  %y = linalg.contract indexing_maps = [affine_map<(b, t, h, d, k) -> (b, t, k)>,
                                        affine_map<(b, t, h, d, k) -> (k, h, d)>,
                                        affine_map<(b, t, h, d, k) -> (b, t, h, d)>]
      ins(%x, %w : !Tokens, !ToHeads) outs(%zeros : !Heads) -> !Heads
  return %y : !Heads
}

// Element d turns with element d + 8. A token's position is an input: its index
// would change with padding.
func.func private @rotate(%x: !Heads, %positions: !Positions) -> !Heads {
  %half = arith.constant 8 : index
  %ratio = arith.constant 0.316227766 : f32
  %y = linalg.generic {indexing_maps = [affine_map<(b, t, h, d) -> (b, t)>,
                                        affine_map<(b, t, h, d) -> (b, t, h, d)>],
                       iterator_types = ["parallel", "parallel", "parallel", "parallel"]}
      ins(%positions : !Positions) outs(%x : !Heads) {
    ^bb0(%position: i32, %own: f32):
      %b = linalg.index 0 : index
      %t = linalg.index 1 : index
      %h = linalg.index 2 : index
      %d = linalg.index 3 : index
      %across = arith.xori %d, %half : index
      %other = tensor.extract %x[%b, %t, %h, %across] : !Heads
      %pair = arith.remui %d, %half : index
      %exponent = arith.index_cast %pair : index to i32
      %frequency = math.fpowi %ratio, %exponent : f32, i32
      %time = arith.sitofp %position : i32 to f32
      %angle = arith.mulf %time, %frequency : f32
      %cos = math.cos %angle : f32
      %sin = math.sin %angle : f32
      %along = arith.mulf %own, %cos : f32
      %aside = arith.mulf %other, %sin : f32
      %first = arith.subf %along, %aside : f32
      %second = arith.addf %along, %aside : f32
      %isFirst = arith.cmpi ult, %d, %half : index
      %turned = arith.select %isFirst, %first, %second : f32
      linalg.yield %turned : f32
  } -> !Heads
  return %y : !Heads
}

func.func private @mask(%dots: !Scores, %positions: !Positions) -> !Scores {
  %scale = arith.constant 0.25 : f32
  %never = arith.constant 0xFF800000 : f32
  %y = linalg.generic {indexing_maps = [affine_map<(b, h, i, j) -> (b, i)>,
                                        affine_map<(b, h, i, j) -> (b, j)>,
                                        affine_map<(b, h, i, j) -> (b, h, i, j)>],
                       iterator_types = ["parallel", "parallel", "parallel", "parallel"]}
      ins(%positions, %positions : !Positions, !Positions) outs(%dots : !Scores) {
    ^bb0(%query: i32, %key: i32, %dot: f32):
      // Without its sign, padding comes after every token.
      %isSeen = arith.cmpi ule, %key, %query : i32
      %scaled = arith.mulf %dot, %scale : f32
      %score = arith.select %isSeen, %scaled, %never : f32
      linalg.yield %score : f32
  } -> !Scores
  return %y : !Scores
}

func.func @transformer_block(
    %x: !Tokens {mc2.batch = 0, mc2.sequence = 1}, %positions: !Positions,
    %gamma1: !Gamma,
    %wq: !ToHeads {mc2.shard = 1}, %wk: !ToHeads {mc2.shard = 1},
    %wv: !ToHeads {mc2.shard = 1}, %wo: tensor<?x16x96xf32> {mc2.shard = 0},
    %gamma2: !Gamma,
    %gate: tensor<96x?xf32> {mc2.shard = 1}, %up: tensor<96x?xf32> {mc2.shard = 1},
    %down: tensor<?x96xf32> {mc2.shard = 0}) -> !Tokens {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %batch = tensor.dim %x, %c0 : !Tokens
  %length = tensor.dim %x, %c1 : !Tokens
  %heads = tensor.dim %wq, %c1 : !ToHeads
  %units = tensor.dim %up, %c1 : tensor<96x?xf32>
  %zero = arith.constant 0.0 : f32
  %one = arith.constant 1.0 : f32
  %noTokens = tensor.splat %zero[%batch, %length] : !Tokens
  %noHeads = tensor.splat %zero[%batch, %length, %heads] : !Heads
  %noScores = tensor.splat %zero[%batch, %heads, %length, %length] : !Scores
  %noHidden = tensor.splat %zero[%batch, %length, %units] : !Hidden

  // Attention.
  %normed = call @norm(%x, %gamma1, %batch, %length) : (!Tokens, !Gamma, index, index) -> !Tokens
  %q0 = call @to_heads(%normed, %wq, %noHeads) : (!Tokens, !ToHeads, !Heads) -> !Heads
  %k0 = call @to_heads(%normed, %wk, %noHeads) : (!Tokens, !ToHeads, !Heads) -> !Heads
  %v = call @to_heads(%normed, %wv, %noHeads) : (!Tokens, !ToHeads, !Heads) -> !Heads
  %q = call @rotate(%q0, %positions) : (!Heads, !Positions) -> !Heads
  %k = call @rotate(%k0, %positions) : (!Heads, !Positions) -> !Heads
  %dots = linalg.contract indexing_maps = [affine_map<(b, h, i, j, d) -> (b, i, h, d)>,
                                           affine_map<(b, h, i, j, d) -> (b, j, h, d)>,
                                           affine_map<(b, h, i, j, d) -> (b, h, i, j)>]
      ins(%q, %k : !Heads, !Heads) outs(%noScores : !Scores) -> !Scores
  %scores = call @mask(%dots, %positions) : (!Scores, !Positions) -> !Scores
  %weights = linalg.softmax dimension(3) ins(%scores : !Scores) outs(%noScores : !Scores) -> !Scores
  // This sum runs along the sequence, so it becomes a chain and not a tree.
  %mixed = linalg.contract indexing_maps = [affine_map<(b, i, h, d, j) -> (b, h, i, j)>,
                                            affine_map<(b, i, h, d, j) -> (b, j, h, d)>,
                                            affine_map<(b, i, h, d, j) -> (b, i, h, d)>]
      ins(%weights, %v : !Scores, !Heads) outs(%noHeads : !Heads) -> !Heads
  %ownHeads = linalg.contract indexing_maps = [affine_map<(b, t, n, h, d) -> (b, t, h, d)>,
                                               affine_map<(b, t, n, h, d) -> (h, d, n)>,
                                               affine_map<(b, t, n, h, d) -> (b, t, n)>]
      ins(%mixed, %wo : !Heads, tensor<?x16x96xf32>) outs(%noTokens : !Tokens) -> !Tokens
  %attended = shard.all_reduce %ownHeads on @ranks grid_axes = [0] : !Tokens -> !Tokens
  %middle = arith.addf %x, %attended : !Tokens

  // The gated MLP.
  %input = call @norm(%middle, %gamma2, %batch, %length) : (!Tokens, !Gamma, index, index) -> !Tokens
  %gates = linalg.contract indexing_maps = #linear
      ins(%input, %gate : !Tokens, tensor<96x?xf32>) outs(%noHidden : !Hidden) -> !Hidden
  %values = linalg.contract indexing_maps = #linear
      ins(%input, %up : !Tokens, tensor<96x?xf32>) outs(%noHidden : !Hidden) -> !Hidden
  %ones = tensor.splat %one[%batch, %length, %units] : !Hidden
  %negated = arith.negf %gates : !Hidden
  %powers = math.exp %negated : !Hidden
  %divisors = arith.addf %powers, %ones : !Hidden
  %silu = arith.divf %gates, %divisors : !Hidden
  %hidden = arith.mulf %silu, %values : !Hidden
  %ownUnits = linalg.contract indexing_maps = #linear
      ins(%hidden, %down : !Hidden, tensor<?x96xf32>) outs(%noTokens : !Tokens) -> !Tokens
  %projected = shard.all_reduce %ownUnits on @ranks grid_axes = [0] : !Tokens -> !Tokens
  %y = arith.addf %middle, %projected : !Tokens
  return %y : !Tokens
}
