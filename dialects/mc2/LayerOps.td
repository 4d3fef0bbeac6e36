// The named ops for the rest of a transformer.
#ifndef MC2_LAYER_OPS_TD
#define MC2_LAYER_OPS_TD

include "dialects/mc2/OrderedOpInterface.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

//===----------------------------------------------------------------------===//
// Rows
//===----------------------------------------------------------------------===//

class MC2_RowOp<string mnemonic>
    : MC2_Op<mnemonic, [Pure, AllTypesMatch<["x", "y"]>]> {
  let arguments = (ins MC2_Tensor:$x);
  let results = (outs MC2_Tensor:$y);
  let assemblyFormat = "$x attr-dict `:` type($x)";
}

def MC2_RmsNormOp : MC2_RowOp<"rms_norm"> {
  let summary = "Scales each row to a root mean square of 1";
  let description = [{
    Along the last dimension, of n elements: `y = round((x * r) * gamma)`, with
    `r = 1 / sqrt(rowsum(x * x) / n + epsilon)`.

    ```mlir
    %y = mc2.rms_norm %x, %gamma epsilon(%e) : tensor<?x4xf32>, tensor<4xf32>
    ```
  }];
  let arguments = (ins MC2_Tensor:$x, MC2_Tensor:$gamma, F32:$epsilon);
  let assemblyFormat = [{
    $x `,` $gamma `epsilon` `(` $epsilon `)` attr-dict
    `:` type($x) `,` type($gamma)
  }];
  let hasVerifier = 1;
}

def MC2_LayerNormOp : MC2_RowOp<"layer_norm"> {
  let summary = "Gives each row a mean of 0 and a variance of 1";
  let description = [{
    With `d = x - rowsum(x) / n`, and the `r` that `mc2.rms_norm` has for `d`:
    `y = round(((d * r) * gamma) + beta)`.

    ```mlir
    %y = mc2.layer_norm %x, %gamma, %beta epsilon(%e)
        : tensor<?x4xf32>, tensor<4xf32>, tensor<4xf32>
    ```
  }];
  let arguments = (ins MC2_Tensor:$x, MC2_Tensor:$gamma, MC2_Tensor:$beta,
                       F32:$epsilon);
  let assemblyFormat = [{
    $x `,` $gamma `,` $beta `epsilon` `(` $epsilon `)` attr-dict
    `:` type($x) `,` type($gamma) `,` type($beta)
  }];
  let hasVerifier = 1;
}

def MC2_SoftmaxOp : MC2_RowOp<"softmax"> {
  let summary = "Softmax along the last dimension";
  let description = "`y = round(e / rowsum(e))`, with `e = exp(x - max)`.";
}

def MC2_LogSoftmaxOp : MC2_RowOp<"log_softmax"> {
  let summary = "The logarithm of the softmax";
  let description = "`y = round((x - max) - log(rowsum(exp(x - max))))`.";
}

class MC2_RowSumOp<string mnemonic> : MC2_Op<mnemonic, [Pure]> {
  let arguments = (ins MC2_Tensor:$x);
  let results = (outs RankedTensorOf<[MC2_Float]>:$y);
  let assemblyFormat = "$x attr-dict `:` type($x) `->` type($y)";
  let hasVerifier = 1;
}

def MC2_SumOp : MC2_RowSumOp<"sum"> {
  let summary = "Sums the last dimension away";
  let description = "`y = round(rowsum(x))`, in the order `#mc2.row`.";
}

def MC2_MeanOp : MC2_RowSumOp<"mean"> {
  let summary = "Averages the last dimension away";
  let description = "`y = round(rowsum(x) / n)`.";
}

def MC2_RotaryOp : MC2_RowOp<"rotary"> {
  let summary = "Rotary position embedding";
  let description = [{
    `x` is `... x heads x 2h`, `positions` has its leading dimensions, and there
    are h `frequencies`. Element i pairs with element i + h. With `c` and `s` the
    cosine and sine of `f32(position) * frequencies[i]`:

    ```
    y[i]     = round(x[i] * c - x[i + h] * s)
    y[i + h] = round(x[i + h] * c + x[i] * s)
    ```

    ```mlir
    %y = mc2.rotary %x, %positions, %frequencies
        : tensor<?x2x8xf32>, tensor<?xi64>, tensor<4xf32>
    ```
  }];
  let arguments = (ins MC2_Tensor:$x, RankedTensorOf<[I32, I64]>:$positions,
                       RankedTensorOf<[F32]>:$frequencies);
  let assemblyFormat = [{
    $x `,` $positions `,` $frequencies attr-dict
    `:` type($x) `,` type($positions) `,` type($frequencies)
  }];
  let hasVerifier = 1;
}

def MC2_BatchMatmulOp : MC2_Op<"batch_matmul", [Pure]> {
  let summary = "A matrix product for each position in the leading dimensions";
  let description = [{
    `x` is `...xMxK`, and `w` is `...xKxN`, or `...xNxK` if `transposed`. The
    order is that of `mc2.matmul`, or `#mc2.chain` if K is a sequence dimension.

    ```mlir
    %y = mc2.batch_matmul %x, %w
        : tensor<?x2x8xf32>, tensor<?x8x4xf32> -> tensor<?x2x4xf32>
    ```
  }];
  let arguments = (ins MC2_Tensor:$x, MC2_Tensor:$w, UnitAttr:$transposed);
  let results = (outs MC2_Tensor:$y);
  let assemblyFormat = [{
    $x `,` $w (`transposed` $transposed^)? attr-dict
    `:` type($x) `,` type($w) `->` type($y)
  }];
  let hasVerifier = 1;
}

//===----------------------------------------------------------------------===//
// Attention, sampling and quantised weights, which have kernels of their own
//===----------------------------------------------------------------------===//

defvar AttentionOperands = (ins
  MC2_Shaped:$q,
  MC2_Shaped:$k,
  MC2_Shaped:$v,
  F32:$scale,
  Optional<I1>:$causal,
  Optional<MC2_ShapedOf<[I64]>>:$lengths,
  Optional<MC2_ShapedOf<[I64]>>:$positions,
  Optional<MC2_Shaped>:$mask,
  Optional<MC2_ShapedOf<[I1]>>:$keep,
  Optional<I64>:$window,
  Optional<MC2_ShapedOf<[I64]>>:$table,
  Optional<MC2_ShapedOf<[I64]>>:$requests
);

defvar AttentionFormat = [{
  $q `,` $k `,` $v `scale` `(` $scale `)`
  oilist(`causal` `(` $causal `)`
       | `lengths` `(` $lengths `:` type($lengths) `)`
       | `positions` `(` $positions `:` type($positions) `)`
       | `mask` `(` $mask `:` type($mask) `)`
       | `keep` `(` $keep `:` type($keep) `)`
       | `window` `(` $window `)`
       | `table` `(` $table `:` type($table) `)`
       | `requests` `(` $requests `:` type($requests) `)`)
  attr-dict `:` type($q) `,` type($k) `,` type($v)
}];

def MC2_AttentionOp : MC2_Op<"attention", [Pure, AttrSizedOperandSegments]> {
  let summary = "Scaled dot-product attention";
  let description = [{
    `q` is `batch x heads x queries x d`. `k` and `v` are `batch x groups x keys`
    by d and e; consecutive heads share a group. docs/reference/numerics.md has the
    arithmetic. Query i of sequence b sees key j unless one of these hides it:

    | Operand | Hides the key if |
    |-|-|
    | `lengths` | `j >= lengths[b]` |
    | `causal` | it comes after the query; the queries are the sequence's last tokens |
    | `positions` | `j > positions[b, i]` |
    | `window` | it is not 0, and `j <= positions[b, i] - window` |
    | `mask` | its element, which is added to the score, is -inf or the lowest finite value |
    | `keep` | its element is false |

    `mask` and `keep` are `batch x heads x queries x keys`, and each of the
    first three may be 1. A hidden key's `k` and `v` may hold anything.

    With a `table`, `k` and `v` are paged caches: `blocks x groups x size` by d
    and e. Key j of sequence b lies in the slot `j % size` of the block
    `table[requests[b], j / size]`. Only `positions`, which is then needed, and
    `window` can hide keys. A ragged batch has a sequence for each token. The
    bits are those that the same keys give without a table.

    ```mlir
    %y = mc2.attention %q, %k, %v scale(%s) causal(%true)
        : tensor<?x4x?x8xf32>, tensor<?x2x?x8xf32>, tensor<?x2x?x8xf32>
        -> tensor<?x4x?x8xf32>
    ```
  }];
  let arguments = AttentionOperands;
  let results = (outs MC2_Tensor:$y);
  let assemblyFormat = AttentionFormat # "`->` type($y)";
  let hasVerifier = 1;
}

def MC2_AttentionIntoOp : MC2_IntoOp<"attention",
    ["mayBroadcast", "getAccesses", "getLoopKind", "getLayoutNeed"], [AttrSizedOperandSegments]> {
  let summary = "`attention` into a destination";
  let arguments = !con(AttentionOperands, (ins MC2_Shaped:$out));
  let assemblyFormat = AttentionFormat # outFormat;
}

defvar WriteCacheOperands = (ins
  MC2_Shaped:$x,
  MC2_Shaped:$cache,
  MC2_ShapedOf<[I64]>:$table,
  MC2_ShapedOf<[I64]>:$requests,
  MC2_ShapedOf<[I64]>:$positions
);

defvar WriteCacheFormat = [{
  $x `into` $cache `table` `(` $table `:` type($table) `)`
  `requests` `(` $requests `:` type($requests) `)`
  `positions` `(` $positions `:` type($positions) `)`
  attr-dict `:` type($x) `,` type($cache)
}];

def MC2_WriteCacheOp : MC2_Op<"write_cache", [Pure, AllTypesMatch<["cache", "y"]>,
    AllElementTypesMatch<["x", "cache"]>]> {
  let summary = "Puts new keys or values into a paged cache";
  let description = [{
    `x` is `batch x groups x tokens x d`. Token i of sequence b becomes that
    sequence's key `positions[b, i]`, in the slot where `mc2.attention` looks
    for it. Of two tokens with one slot, the later stays, so requests must not
    write to a block that they share.

    If `y` is a result that overwrites `cache`, only those slots are touched.

    ```mlir
    %y = mc2.write_cache %x into %cache table(%table : tensor<?x?xi64>)
        requests(%requests : tensor<?xi64>) positions(%positions : tensor<?x1xi64>)
        : tensor<?x2x1x8xf32>, tensor<?x2x64x8xf32>
    ```
  }];
  let arguments = WriteCacheOperands;
  let results = (outs MC2_Tensor:$y);
  let assemblyFormat = WriteCacheFormat;
  let hasVerifier = 1;
}

def MC2_WriteCacheIntoOp : MC2_IntoOp<"write_cache",
    ["getAccesses", "getLoopKind", "getLayoutNeed"],
    [AllElementTypesMatch<["x", "cache", "out"]>]> {
  let summary = "`write_cache` into a destination";
  let arguments = !con(WriteCacheOperands, (ins MC2_Shaped:$out));
  let assemblyFormat = WriteCacheFormat # outFormat;
}

defvar SampleOperands = (ins
  MC2_Shaped:$logits,
  MC2_ShapedOf<[I64]>:$seeds,
  MC2_ShapedOf<[I64]>:$positions,
  MC2_ShapedOf<[F32]>:$temperature,
  MC2_ShapedOf<[I64]>:$top_k,
  MC2_ShapedOf<[F32]>:$top_p
);

defvar SampleFormat = [{
  $logits `seeds` `(` $seeds `:` type($seeds) `)`
  `positions` `(` $positions `:` type($positions) `)`
  `temperature` `(` $temperature `:` type($temperature) `)`
  `top_k` `(` $top_k `:` type($top_k) `)`
  `top_p` `(` $top_p `:` type($top_p) `)` attr-dict `:` type($logits)
}];

def MC2_SampleOp : MC2_Op<"sample", [Pure]> {
  let summary = "Draws a token for each row of logits";
  let description = [{
    `logits` is `requests x vocabulary`, and the other operands have an element
    for each request. A draw depends on those and on the row, and on nothing
    else; docs/reference/numerics.md says how. A temperature of 0 picks the largest logit.
    A `top_k` of 0 and a `top_p` of 1 keep all tokens.
  }];
  let arguments = SampleOperands;
  let results = (outs RankedTensorOf<[I64]>:$y);
  let assemblyFormat = SampleFormat # "`->` type($y)";
  let hasVerifier = 1;
}

def MC2_SampleIntoOp : MC2_IntoOp<"sample", ["getAccesses"]> {
  let summary = "`sample` into a destination";
  let arguments = !con(SampleOperands, (ins MC2_ShapedOf<[I64]>:$out));
  let assemblyFormat = SampleFormat # outFormat;
}

defvar DequantizeOperands = (ins
  MC2_ShapedOf<[I8]>:$w,
  MC2_Shaped:$scale,
  MC2_Shaped:$offset,
  I64:$group,
  I64:$first_row
);
defvar DequantizeFormat = [{
  $w `,` $scale `,` $offset `group` `(` $group `,` $first_row `)` attr-dict
  `:` type($w) `,` type($scale) `,` type($offset)
}];

def MC2_DequantizeOp : MC2_Op<"dequantize", [Pure,
    AllElementTypesMatch<["scale", "offset", "y"]>]> {
  let summary = "Weights from integers";
  let description = [{
    `y[k, n] = round((w[k, n] + offset[g, n]) * scale[g, n])` in f32, with
    `g = (first_row + k) / group`. A `group` of 0 is for a single row of scales.
    If `y` is only ever the right operand of a matmul, it is never stored, and
    `w` can be packed.

    ```mlir
    %y = mc2.dequantize %w, %scale, %offset group(%size, %first)
        : tensor<8x4xi8>, tensor<2x4xf32>, tensor<2x4xf32> -> tensor<8x4xf32>
    ```
  }];
  let arguments = DequantizeOperands;
  let results = (outs MC2_Tensor:$y);
  let assemblyFormat = DequantizeFormat # "`->` type($y)";
  let hasVerifier = 1;
}

def MC2_DequantizeIntoOp : MC2_IntoOp<"dequantize",
    ["getAccesses", "getLoopKind", "getLayoutNeed", "getPackedColumnAxis",
     "getOperandKind", "getIndexUse"],
    [AllElementTypesMatch<["scale", "offset", "out"]>]> {
  let summary = "`dequantize` into a destination";
  let arguments = !con(DequantizeOperands, (ins MC2_Shaped:$out));
  let assemblyFormat = DequantizeFormat # outFormat;
}

defvar BlockMatmulOperands = (ins
  MC2_Shaped:$x,
  MC2_ShapedOf<[I8]>:$codes,
  MC2_ShapedOf<[F16]>:$scales,
  MC2_Shaped:$bias
);
defvar BlockMatmulFormat = [{
  $x `,` $codes `,` $scales `,` $bias attr-dict
  `:` type($x) `,` type($codes) `,` type($scales) `,` type($bias)
}];

def MC2_BlockMatmulOp : MC2_Op<"block_matmul", [Pure]> {
  let summary = "A matmul of integers, with scales for each block of 32 terms";
  let description = [{
    Quantises each row of `x` in blocks, and multiplies those by int8 or int4
    weights; docs/reference/numerics.md has the arithmetic. The weights' columns
    come in panels of 16, in one layout for all targets:

    | Operand | Shape |
    |-|-|
    | `x` | M x K. There are `ceil(K / 32)` blocks |
    | `codes` | panels x blocks x 512 for int8, or x 256 for int4 |
    | `scales` | panels x blocks x 16 |
    | `bias` | panels x 16 |
    | `y` | M x panels x 16 |

    Term k of column c is at place `k / 4 * 64 + c * 4 + k % 4` of its block. For
    int8 that is a byte, which holds the weight plus 128. For int4, the first 256
    places are the low halves of the bytes and the others the high halves, and
    each holds the weight plus 8.

    ```mlir
    %y = mc2.block_matmul %x, %codes, %scales, %bias
        : tensor<?x64xf32>, tensor<3x2x256xi8>, tensor<3x2x16xf16>,
          tensor<3x16xf32> -> tensor<?x3x16xf32>
    ```
  }];
  let arguments = BlockMatmulOperands;
  let results = (outs MC2_Tensor:$y);
  let assemblyFormat = BlockMatmulFormat # "`->` type($y)";
  let hasVerifier = 1;
}

def MC2_BlockMatmulIntoOp : MC2_IntoOp<"block_matmul",
    ["getAccesses", "getLayoutNeed"]> {
  let summary = "`block_matmul` into a destination";
  let arguments = !con(BlockMatmulOperands, (ins MC2_Shaped:$out));
  let assemblyFormat = BlockMatmulFormat # outFormat;
}

#endif // MC2_LAYER_OPS_TD
