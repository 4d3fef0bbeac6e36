// The derivative of attention, whose weights it computes again. The first
// dimension counts key-value heads, and the rows of q are the queries of all
// heads that share one. `mask` and `keep` hide keys as in attention.mlir.
!Rows = tensor<?x?x?xf32>
!Sums = tensor<?x?xf32>
!Keep = tensor<?x?x?xi1>
#each = affine_map<(h, m, n) -> (h, m, n)>
#row = affine_map<(h, m, n) -> (h, m)>
#define MAPS(...)                                                              \
  {indexing_maps = [__VA_ARGS__],                                              \
   iterator_types = ["parallel", "parallel", "parallel"]}
#lhs = affine_map<(h, m, n, k) -> (h, m, k)>
#rhs = affine_map<(h, m, n, k) -> (h, n, k)>
#out = affine_map<(h, m, n, k) -> (h, m, n)>

func.func private @zeros(%like: !Rows, %rows: index, %columns: index) -> !Rows {
  %c0 = arith.constant 0 : index
  %zero = arith.constant 0.0 : f32
  %heads = tensor.dim %like, %c0 : !Rows
  %y = tensor.splat %zero[%heads, %rows, %columns] : !Rows
  return %y : !Rows
}

func.func private @transpose(%x: !Rows) -> !Rows {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %heads = tensor.dim %x, %c0 : !Rows
  %rows = tensor.dim %x, %c1 : !Rows
  %columns = tensor.dim %x, %c2 : !Rows
  %room = tensor.empty(%heads, %columns, %rows) : !Rows
  %y = linalg.transpose ins(%x : !Rows) outs(%room : !Rows)
      permutation = [0, 2, 1]
  return %y : !Rows
}

// The products of each row of a with each row of b.
func.func private @pair(%a: !Rows, %b: !Rows) -> !Rows {
  %c1 = arith.constant 1 : index
  %rows = tensor.dim %a, %c1 : !Rows
  %columns = tensor.dim %b, %c1 : !Rows
  %zeros = func.call @zeros(%a, %rows, %columns) : (!Rows, index, index) -> !Rows
  %y = linalg.contract indexing_maps = [#lhs, #rhs, #out]
      ins(%a, %b : !Rows, !Rows) outs(%zeros : !Rows) -> !Rows
  return %y : !Rows
}

func.func private @multiply(%a: !Rows, %b: !Rows) -> !Rows {
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %rows = tensor.dim %a, %c1 : !Rows
  %columns = tensor.dim %b, %c2 : !Rows
  %zeros = func.call @zeros(%a, %rows, %columns) : (!Rows, index, index) -> !Rows
  %y = linalg.batch_matmul ins(%a, %b : !Rows, !Rows) outs(%zeros : !Rows)
      -> !Rows
  return %y : !Rows
}

// For each key, the sum of the queries' rows by their weights. Transposing the
// rows and the result costs less than transposing the weights.
func.func private @over_queries(%weights: !Rows, %rows: !Rows) -> !Rows {
  %columns = func.call @transpose(%rows) : (!Rows) -> !Rows
  %sums = func.call @multiply(%columns, %weights) : (!Rows, !Rows) -> !Rows
  %y = func.call @transpose(%sums) : (!Rows) -> !Rows
  return %y : !Rows
}

func.func private @for_each_query(%like: !Rows, %value: f32) -> !Sums {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %heads = tensor.dim %like, %c0 : !Rows
  %rows = tensor.dim %like, %c1 : !Rows
  %y = tensor.splat %value[%heads, %rows] : !Sums
  return %y : !Sums
}

func.func private @over_keys(%terms: !Rows) -> !Sums {
  %zero = arith.constant 0.0 : f32
  %zeros = func.call @for_each_query(%terms, %zero) : (!Rows, f32) -> !Sums
  %y = linalg.reduce {arith.addf} ins(%terms : !Rows) outs(%zeros : !Sums)
      dimensions = [2]
  return %y : !Sums
}

func.func @attention_backward(
    %g: !Rows {mc2.batch = 0, mc2.sequence = 1}, %q: !Rows,
    %k: !Rows {mc2.sequence = 1}, %v: !Rows, %scale: f32,
    %mask: !Rows {mc2.default = -0.0}, %keep: !Keep {mc2.default = true})
    -> (!Rows {mc2.name = "of_q"}, !Rows {mc2.name = "of_k"},
        !Rows {mc2.name = "of_v"}) {
  %zero = arith.constant 0.0 : f32
  %one = arith.constant 1.0 : f32
  %lowest = arith.constant 0xFF7FFFFF : f32
  %hidden = arith.constant 0xFF800000 : f32
  %products = func.call @pair(%q, %k) : (!Rows, !Rows) -> !Rows
  %of_weights = func.call @pair(%g, %v) : (!Rows, !Rows) -> !Rows

  %scores = linalg.map ins(%products, %mask, %keep : !Rows, !Rows, !Keep)
      outs(%products : !Rows) (%product: f32, %term: f32, %is_kept: i1, %unused: f32) {
    %scaled = arith.mulf %product, %scale : f32
    %score = arith.addf %scaled, %term : f32
    %is_open = arith.cmpf ugt, %term, %lowest : f32
    %is_seen = arith.andi %is_kept, %is_open : i1
    %result = arith.select %is_seen, %score, %hidden : f32
    linalg.yield %result : f32
  }
  // With a finite start, a query that sees no key gets weights of 0.
  %floors = func.call @for_each_query(%q, %lowest) : (!Rows, f32) -> !Sums
  %peaks = linalg.reduce {arith.maximumf} ins(%scores : !Rows)
      outs(%floors : !Sums) dimensions = [2]
  %powers = linalg.generic MAPS(#each, #row, #each)
      ins(%scores, %peaks : !Rows, !Sums) outs(%scores : !Rows) {
  ^bb0(%score: f32, %peak: f32, %unused: f32):
    %below = arith.subf %score, %peak : f32
    %power = math.exp %below : f32
    linalg.yield %power : f32
  } -> !Rows
  %totals = func.call @over_keys(%powers) : (!Rows) -> !Sums
  %weights = linalg.generic MAPS(#each, #row, #each)
      ins(%powers, %totals : !Rows, !Sums) outs(%powers : !Rows) {
  ^bb0(%power: f32, %total: f32, %unused: f32):
    %divisor = arith.maximumf %total, %one : f32
    %weight = arith.divf %power, %divisor : f32
    linalg.yield %weight : f32
  } -> !Rows
  %terms = arith.mulf %of_weights, %weights : !Rows
  %along = func.call @over_keys(%terms) : (!Rows) -> !Sums
  %of_products = linalg.generic MAPS(#each, #each, #row, #each)
      ins(%of_weights, %weights, %along : !Rows, !Rows, !Sums)
      outs(%weights : !Rows) {
  ^bb0(%outer: f32, %weight: f32, %mean: f32, %unused: f32):
    %across = arith.subf %outer, %mean : f32
    %of_score = arith.mulf %across, %weight : f32
    %result = arith.mulf %of_score, %scale : f32
    linalg.yield %result : f32
  } -> !Rows

  %of_q = func.call @multiply(%of_products, %k) : (!Rows, !Rows) -> !Rows
  %of_k = func.call @over_queries(%of_products, %q) : (!Rows, !Rows) -> !Rows
  %of_v = func.call @over_queries(%weights, %g) : (!Rows, !Rows) -> !Rows
  return %of_q, %of_k, %of_v : !Rows, !Rows, !Rows
}
