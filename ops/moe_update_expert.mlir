// Balances the load between the copies of each expert, and drops weak choices.
!Table = tensor<?x?xi64>
!Wide = tensor<?x?xf32>
!Flags = tensor<?x?xi1>
#each = affine_map<(t, k) -> (t, k)>
#token = affine_map<(t, k) -> (t)>

// Row e of `table` has the number of e's copies, and then their ids. Consecutive
// ranks share a copy; with 0 `ranks`, the tokens take the copies in turn.
func.func @moe_balance_experts(
    %ids: !Table {mc2.batch = []}, %table: !Table, %rank: i64, %ranks: i64) -> !Table {
  %y = linalg.generic {indexing_maps = [#each, #each],
                       iterator_types = ["parallel", "parallel"]}
      ins(%ids : !Table) outs(%ids : !Table) {
  ^bb0(%id: i64, %unused: i64):
    %c0 = arith.constant 0 : index
    %zero = arith.constant 0 : i64
    %one = arith.constant 1 : i64
    %expert = arith.index_cast %id : i64 to index
    %copies = tensor.extract %table[%expert, %c0] : !Table
    %has_copies = arith.cmpi sgt, %copies, %zero : i64
    cf.assert %has_copies, "each expert needs at least one copy in the table"
    %place = linalg.index 0 : index
    %token = arith.index_cast %place : index to i64
    %of_token = arith.remsi %token, %copies : i64
    %at_least_one = arith.maxsi %ranks, %one : i64
    %sharing = arith.ceildivsi %at_least_one, %copies : i64
    %of_rank = arith.divsi %rank, %sharing : i64
    %is_by_token = arith.cmpi eq, %ranks, %zero : i64
    %copy = arith.select %is_by_token, %of_token, %of_rank : i64
    %next = arith.addi %copy, %one : i64
    %column = arith.index_cast %next : i64 to index
    %chosen = tensor.extract %table[%expert, %column] : !Table
    linalg.yield %chosen : i64
  } -> !Table
  return %y : !Table
}

// Keeps choice k if it has at least `threshold[k]` of its token's total weight.
func.func @moe_prune_choices(
    %weights: !Wide {mc2.batch = 0}, %threshold: tensor<?xf32>,
    %active: tensor<?xi1> {mc2.default = true}) -> !Flags {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %tokens = tensor.dim %weights, %c0 : !Wide
  %choices = tensor.dim %weights, %c1 : !Wide
  %totals = mc2.sum %weights : !Wide -> tensor<?xf32>
  %room = tensor.empty(%tokens, %choices) : !Flags
  %y = linalg.generic {
      indexing_maps = [#each, affine_map<(t, k) -> (k)>, #token, #token, #each],
      iterator_types = ["parallel", "parallel"]}
      ins(%weights, %threshold, %totals, %active
          : !Wide, tensor<?xf32>, tensor<?xf32>, tensor<?xi1>)
      outs(%room : !Flags) {
  ^bb0(%weight: f32, %share: f32, %total: f32, %is_active: i1, %unused: i1):
    %least = arith.mulf %share, %total : f32
    %is_strong = arith.cmpf uge, %weight, %least : f32
    %is_kept = arith.andi %is_strong, %is_active : i1
    linalg.yield %is_kept : i1
  } -> !Flags
  return %y : !Flags
}
