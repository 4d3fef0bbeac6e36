// The ops that deal rows or columns out to the ranks, and those for experts.
#ifndef MC2_EXCHANGE_OPS_TD
#define MC2_EXCHANGE_OPS_TD

include "dialects/mc2/OrderedOpInterface.td"

def MC2_Rows : 2DTensorOf<[MC2_Float]>;
def MC2_Table : 2DTensorOf<[I64]>;

def MC2_AllToAllOp : MC2_Op<"all_to_all"> {
  let summary = "Deals blocks of a matrix out to the ranks";
  let description = [{
    With `split_columns`, each rank gets its share of the columns of every
    rank's `x`, stacked in rank order. With `split_rows`, it gets its share of
    the rows, side by side. The dimension that is split is the same on all
    ranks, and is shared as in `mc2.matmul_reduce_scatter`; the other may differ.

    - (E1) The kind is `split_columns` or `split_rows`.

    ```mlir
    %y = mc2.all_to_all split_columns %x across(%comm)
        : tensor<?x?xf32> -> tensor<?x?xf32>
    ```
  }];
  let arguments = (ins MC2_ExchangeAttr:$kind, MC2_Rows:$x, MC2_Comm:$comm);
  let results = (outs MC2_Rows:$y);
  let assemblyFormat =
      "$kind $x `across` `(` $comm `)` attr-dict `:` type($x) `->` type($y)";
  let hasVerifier = 1;
}

def MC2_AllToAllVOp : MC2_Op<"all_to_all_v"> {
  let summary = "Sends counted rows to their experts, or back";
  let description = [{
    Experts are numbered through the ranks, each of which holds any number of
    them. At home, rows are sorted by expert, and `by_expert[e]` of them are for
    expert e. With the experts, they are sorted by expert and then by the rank
    that they came from, and `by_source[s, j]` are from rank s for this rank's
    expert j. The call fails on all ranks unless the counts agree with each
    other and with `x`.

    - (E2) The kind is `to_experts` or `from_experts`.

    ```mlir
    %y = mc2.all_to_all_v to_experts %x by_expert(%sent : tensor<?xi64>)
        by_source(%received : tensor<?x?xi64>) across(%comm)
        : tensor<?x8xf32> -> tensor<?x8xf32>
    ```
  }];
  let arguments = (ins MC2_ExchangeAttr:$kind, MC2_Rows:$x,
                       1DTensorOf<[I64]>:$by_expert, MC2_Table:$by_source,
                       MC2_Comm:$comm);
  let results = (outs MC2_Rows:$y);
  let assemblyFormat = [{
    $kind $x `by_expert` `(` $by_expert `:` type($by_expert) `)`
    `by_source` `(` $by_source `:` type($by_source) `)`
    `across` `(` $comm `)` attr-dict `:` type($x) `->` type($y)
  }];
  let hasVerifier = 1;
}

defvar ChoiceOperands = (ins MC2_Table:$ids, 1DTensorOf<[I1]>:$active);
defvar ChoiceFormat = [{
  `ids` `(` $ids `:` type($ids) `)` `active` `(` $active `:` type($active) `)`
}];

def MC2_CountTokensOp : MC2_Op<"count_tokens"> {
  let summary = "How many rows each of this rank's experts will get";
  let description = [{
    Each row of `ids` lists the experts of a token, which counts only if it is
    `active`. This rank holds `experts` of them. The result is the `by_source`
    of `mc2.all_to_all_v`. An id out of range fails the call on all ranks.

    ```mlir
    %counts = mc2.count_tokens ids(%ids : tensor<?x2xi64>)
        active(%active : tensor<?xi1>) experts(%own) across(%comm)
        : tensor<?x?xi64>
    ```
  }];
  let arguments = !con(ChoiceOperands, (ins Index:$experts, MC2_Comm:$comm));
  let results = (outs MC2_Table:$counts);
  let assemblyFormat = ChoiceFormat # [{
    `experts` `(` $experts `)` `across` `(` $comm `)` attr-dict `:` type($counts)
  }];
  let hasVerifier = 1;
}

def MC2_DispatchOp : MC2_Op<"dispatch"> {
  let summary = "Sends each token to its experts";
  let description = [{
    `y` has the rows for this rank's experts: by expert, then by the rank that
    they came from, then in the order of `ids`. `counts` is what
    `mc2.count_tokens` gave. With `room`, `y` has that many rows, and ends in
    zeros.

    ```mlir
    %y = mc2.dispatch %x ids(%ids : tensor<?x2xi64>) active(%active : tensor<?xi1>)
        counts(%counts : tensor<?x?xi64>) across(%comm)
        : tensor<?x8xf32> -> tensor<?x8xf32>
    ```
  }];
  let arguments = !con((ins MC2_Rows:$x), ChoiceOperands,
                       (ins MC2_Table:$counts, Optional<Index>:$room,
                            MC2_Comm:$comm));
  let results = (outs MC2_Rows:$y);
  let assemblyFormat = !strconcat("$x", ChoiceFormat) # [{
    `counts` `(` $counts `:` type($counts) `)` (`room` `(` $room^ `)`)?
    `across` `(` $comm `)` attr-dict `:` type($x) `->` type($y)
  }];
  let hasVerifier = 1;
}

def MC2_CombineOp : MC2_Op<"combine"> {
  let summary = "Brings the experts' rows home, and sums those of each token";
  let description = [{
    `x` is laid out like the result of `mc2.dispatch`, for the same `ids`,
    `active` and `counts`. `y[t] = round(sum + shared[t])`, where `sum` is one
    fma chain from +0 over `weights[t, j]` and the row from expert `ids[t, j]`,
    in the order of j. For a token that is not active, it is +0.

    ```mlir
    %y = mc2.combine %x ids(%ids : tensor<?x2xi64>) active(%active : tensor<?xi1>)
        counts(%counts : tensor<?x?xi64>) weights(%weights : tensor<?x2xf32>)
        across(%comm) : tensor<?x8xf32> -> tensor<?x8xf32>
    ```
  }];
  let arguments = !con((ins MC2_Rows:$x), ChoiceOperands,
                       (ins MC2_Table:$counts, MC2_Rows:$weights,
                            Optional<MC2_Rows>:$shared, MC2_Comm:$comm));
  let results = (outs MC2_Rows:$y);
  let assemblyFormat = !strconcat("$x", ChoiceFormat) # [{
    `counts` `(` $counts `:` type($counts) `)`
    `weights` `(` $weights `:` type($weights) `)`
    (`shared` `(` $shared^ `:` type($shared) `)`)?
    `across` `(` $comm `)` attr-dict `:` type($x) `->` type($y)
  }];
  let hasVerifier = 1;
}

def MC2_ExchangeOp : MC2_OrderedOp<"exchange",
    ["getOperandKind", "hasRowsByExpert", "getResultOnRanks", "getJoinedAxis",
     "getSizeRelations"], [AttrSizedOperandSegments]> {
  let summary = "Moves rows between the ranks, into a destination";
  let description = [{
    What remains of the ops above; see `mc2_exchange` in `abi/kernel_abi.h`. With
    `from_experts` and `ids`, `out` is `tokens x choices x columns`. With
    `count_tokens`, there is no input, and `out` is the table.

    - (E3) An exchange with experts has `by_source`, and either `by_expert` or
      both `ids` and `active`. `count_tokens` has only the last two, and the
      other kinds none.
  }];
  let arguments = (ins
    MC2_ExchangeAttr:$kind,
    Optional<MC2_Shaped>:$input,
    Optional<MC2_ShapedOf<[I64]>>:$by_source,
    Optional<MC2_ShapedOf<[I64]>>:$by_expert,
    Optional<MC2_ShapedOf<[I64]>>:$ids,
    Optional<MC2_ShapedOf<[I1]>>:$active,
    MC2_ShapedOf<[MC2_Float, I64]>:$out,
    MC2_Comm:$comm
  );
  let results = (outs Optional<AnyRankedTensor>:$result);
  let assemblyFormat = [{
    $kind (`ins` `(` $input^ `:` type($input) `)`)?
    (`by_source` `(` $by_source^ `:` type($by_source) `)`)?
    (`by_expert` `(` $by_expert^ `:` type($by_expert) `)`)?
    (`ids` `(` $ids^ `:` type($ids) `)`)?
    (`active` `(` $active^ `:` type($active) `)`)?
    `outs` `(` $out `:` type($out) `)` `across` `(` $comm `)` attr-dict
    (`->` type($result)^)?
  }];
  let extraClassDeclaration = [{
    ::mlir::MutableOperandRange getDpsInitsMutable() { return getOutMutable(); }
    bool involvesExperts() {
      return getKind() == ExchangeKind::ToExperts ||
             getKind() == ExchangeKind::FromExperts;
    }
  }];
  let hasVerifier = 1;
}

def MC2_GroupedMatmulOp : MC2_Op<"grouped_matmul", [
    Pure, AllElementTypesMatch<["x", "w", "y"]>]> {
  let summary = "`matmul` with other weights for each run of rows";
  let description = [{
    `w` is `groups x K x N`. The rows of `x` are sorted by group, and column j of
    `counts` adds up to the number in group j. All counts add up to the rows of
    `x`. Each row gets the bits that `mc2.matmul` gives it.

    ```mlir
    %y = mc2.grouped_matmul %x, %w counts(%counts : tensor<?xi64>)
        : tensor<?x8xf32>, tensor<?x8x4xf32> -> tensor<?x4xf32>
    ```
  }];
  let arguments = (ins MC2_Rows:$x, MC2_Tensor:$w,
                       TensorRankOf<[I64], [1, 2]>:$counts);
  let results = (outs MC2_Rows:$y);
  let assemblyFormat = [{
    $x `,` $w `counts` `(` $counts `:` type($counts) `)` attr-dict
    `:` type($x) `,` type($w) `->` type($y)
  }];
  let hasVerifier = 1;
}

def MC2_GroupedMatmulIntoOp : MC2_IntoOp<"grouped_matmul",
    ["getAccesses", "getLoopKind", "getLayoutNeed", "getPackedColumnAxis",
     "getOperandKind", "hasRowsByExpert"],
    [AllElementTypesMatch<["x", "w", "out"]>]> {
  let summary = "`grouped_matmul` into a destination";
  let arguments = (ins MC2_Shaped:$x, MC2_Shaped:$w,
                       MC2_ShapedOf<[I64]>:$counts, MC2_Shaped:$out);
  let assemblyFormat = [{
    $x `,` $w `counts` `(` $counts `:` type($counts) `)` attr-dict
    `:` type($x) `,` type($w)
  }] # outFormat;
}

def MC2_CountRowsOp : MC2_Op<"count_rows", [NoMemoryEffect]> {
  let summary = "The sum of counts, as a size";
  let description = "A negative count fails the call.";
  let arguments = (ins TensorRankOf<[I64], [1, 2]>:$counts);
  let results = (outs Index:$result);
  let assemblyFormat = "$counts attr-dict `:` type($counts)";
}

def MC2_BarrierOp : MC2_Op<"barrier"> {
  let summary = "Waits until all ranks have come this far";
  let arguments = (ins MC2_Comm:$comm);
  let assemblyFormat = "`across` `(` $comm `)` attr-dict";
}

#endif // MC2_EXCHANGE_OPS_TD
