// The ops that sources are written in.
#ifndef MC2_NAMED_OPS_TD
#define MC2_NAMED_OPS_TD

include "dialects/mc2/Base.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

defvar MatmulOperands = (ins
  MC2_Tensor:$x,
  MC2_Tensor:$w,
  Optional<MC2_Tensor>:$bias,
  Optional<MC2_Tensor>:$residual,
  UnitAttr:$transposed,
  OptionalAttr<MC2_TensorCores>:$order
);

defvar MatmulFormat = [{
  $x `,` $w (`transposed` $transposed^)?
  (`bias` `(` $bias^ `:` type($bias) `)`)?
  (`residual` `(` $residual^ `:` type($residual) `)`)?
  (`order` `(` qualified($order)^ `)`)?
}];

def MC2_MatmulOp : MC2_Op<"matmul", [Pure, AttrSizedOperandSegments]> {
  let summary = "Matrix product on one rank";
  let description = [{
    `y = round((x @ w + bias) + residual)` in f32, with the product summed in
    the order `#mc2.halving<leaf = 128>`, or in `#mc2.tensor_cores` if `order`
    says so. An absent term is skipped. `x` is `...xMxK` and `w` is `KxN`, or
    `NxK` if `transposed`.

    - (C1) `x` has two or more dimensions, and `w` has two.
    - (C2) `x` and `w` have the same element type. `y` has that or f32, and
      `bias` and `residual` have that of `y`.
    - (C3) `x` and `w` agree on K.
    - (C4) `y` has the leading dimensions of `x`, and N columns.
    - (C5) `bias` is a vector of N elements.
    - (C6) `residual` has the shape of `y`.
    - (C12) With `order`, `x` and `w` hold bf16 or f16.

    ```mlir
    %y = mc2.matmul %x, %w bias(%b : tensor<4xf32>)
        : tensor<?x8xf32>, tensor<8x4xf32> -> tensor<?x4xf32>
    %z = mc2.matmul %u, %v order(#mc2.tensor_cores)
        : tensor<?x8xbf16>, tensor<8x4xbf16> -> tensor<?x4xbf16>
    ```
  }];
  let arguments = MatmulOperands;
  let results = (outs MC2_Tensor:$y);
  let assemblyFormat =
      MatmulFormat # "attr-dict `:` type($x) `,` type($w) `->` type($y)";
  let hasVerifier = 1;
}

class MC2_FusedOp<string mnemonic, list<Trait> traits = []>
    : MC2_Op<mnemonic, traits # [AttrSizedOperandSegments]> {
  let arguments = !con(MatmulOperands, (ins MC2_Comm:$comm));
  let results = (outs MC2_Tensor:$y);
  string commonFormat = MatmulFormat # [{
    `across` `(` $comm `)` attr-dict `:` type($x) `,` type($w) `->` type($y)
  }];
  let assemblyFormat = commonFormat;
  let hasVerifier = 1;
}

def MC2_MatmulAllReduceOp : MC2_FusedOp<"matmul_all_reduce"> {
  let summary = "Matrix product whose K is spread over the ranks";
  let description = [{
    Each rank holds a run of K of any length, in rank order. Every rank gets
    the bits that `mc2.matmul` gives for the whole operands: the ranks share
    one tree, and `bias` and `residual`, which must be the same on all ranks,
    count once. The constraints are those of `mc2.matmul`. With `order`, the call
    fails unless each run ends at a multiple of 64, or at the end of K.

    ```mlir
    %y = mc2.matmul_all_reduce %x, %w across(%comm)
        : tensor<?x8xf32>, tensor<8x4xf32> -> tensor<?x4xf32>
    ```
  }];
}

def MC2_MatmulReduceScatterOp : MC2_FusedOp<"matmul_reduce_scatter"> {
  let summary = "`matmul_all_reduce` of which each rank keeps some rows";
  let description = [{
    The ranks share the first dimension of the product evenly; if it does not
    divide, the first ranks take one more. `residual` is this rank's part. The
    constraints are those of `mc2.matmul`, except:

    - (C7) The first dimension of `y` is no larger than that of `x`.

    ```mlir
    %y = mc2.matmul_reduce_scatter %x, %w across(%comm)
        : tensor<?x8xf32>, tensor<8x4xf32> -> tensor<?x4xf32>
    ```
  }];
}

def MC2_AllGatherMatmulOp : MC2_FusedOp<"all_gather_matmul"> {
  let summary = "Matrix product of the rows of all ranks";
  let description = [{
    `mc2.matmul` on `mc2.all_gather` of `x`, which is also the optional second
    result. The constraints are those of `mc2.matmul`, except:

    - (C8) The first dimension of `y` is no smaller than that of `x`.
    - (C9) `gathered` has the leading dimensions of `y`, and K columns.

    ```mlir
    %y, %all = mc2.all_gather_matmul %x, %w across(%comm)
        : tensor<?x8xf32>, tensor<8x4xf32> -> tensor<?x4xf32>, tensor<?x8xf32>
    ```
  }];
  let results = (outs MC2_Tensor:$y, Optional<MC2_Tensor>:$gathered);
  let assemblyFormat = commonFormat # "(`,` type($gathered)^)?";
}

def MC2_MatmulAllReduceAddRmsNormOp
    : MC2_FusedOp<"matmul_all_reduce_add_rms_norm",
                  [AllTypesMatch<["y", "norm"]>]> {
  let summary = "`matmul_all_reduce`, and `rms_norm` of its result";
  let description = [{
    `y` is what `mc2.matmul_all_reduce` gives, and `norm` what `mc2.rms_norm`
    gives for that `y`. The constraints are those of the two.

    ```mlir
    %y, %norm = mc2.matmul_all_reduce_add_rms_norm %x, %w
        residual(%r : tensor<?x4xf32>) gamma(%g : tensor<4xf32>) epsilon(%e)
        across(%comm) : tensor<?x8xf32>, tensor<8x4xf32> -> tensor<?x4xf32>
    ```
  }];
  let arguments = !con(MatmulOperands,
                       (ins MC2_Tensor:$gamma, F32:$epsilon, MC2_Comm:$comm));
  let results = (outs MC2_Tensor:$y, MC2_Tensor:$norm);
  let assemblyFormat = MatmulFormat # [{
    `gamma` `(` $gamma `:` type($gamma) `)` `epsilon` `(` $epsilon `)`
    `across` `(` $comm `)` attr-dict `:` type($x) `,` type($w) `->` type($y)
  }];
}

def MC2_Int8MatmulOp : MC2_Op<"int8_matmul", [
    AttrSizedOperandSegments,
    DeclareOpInterfaceMethods<MemoryEffectsOpInterface>]> {
  let summary = "Exact product of int8 matrices, scaled";
  let description = [{
    `y = round(((f32(x @ w + bias) * scale) * token_scale) + residual)`. The sum
    of integers is exact, bias included. `scale` and `bias` have an element for
    each column, and `token_scale` one for each row of `y`.

    With `across`, the ranks each hold a run of K and share `y`, as in
    `mc2.matmul_all_reduce` or `mc2.matmul_reduce_scatter`.

    - (C10) K is at most 131071 over all ranks, so that no sum leaves an i32.
    - (C11) The collective is `all_reduce` or `reduce_scatter`.

    ```mlir
    %y = mc2.int8_matmul %x, %w scale(%s : tensor<4xf32>)
        token_scale(%t : tensor<?xf32>) across(%comm, all_reduce)
        : tensor<?x8xi8>, tensor<8x4xi8> -> tensor<?x4xbf16>
    ```
  }];
  let arguments = (ins
    2DTensorOf<[I8]>:$x,
    2DTensorOf<[I8]>:$w,
    MC2_Tensor:$scale,
    Optional<MC2_Tensor>:$token_scale,
    Optional<1DTensorOf<[I32]>>:$bias,
    Optional<MC2_Tensor>:$residual,
    Optional<MC2_Comm>:$comm,
    OptionalAttr<MC2_CollectiveAttr>:$collective
  );
  let results = (outs MC2_Tensor:$y);
  let assemblyFormat = [{
    $x `,` $w `scale` `(` $scale `:` type($scale) `)`
    (`token_scale` `(` $token_scale^ `:` type($token_scale) `)`)?
    (`bias` `(` $bias^ `:` type($bias) `)`)?
    (`residual` `(` $residual^ `:` type($residual) `)`)?
    (`across` `(` $comm^ `,` $collective `)`)?
    attr-dict `:` type($x) `,` type($w) `->` type($y)
  }];
  let extraClassDeclaration = "static constexpr int64_t maxTerms = 131071;";
  let hasVerifier = 1;
}

class MC2_PlainOp<string mnemonic, Type tensor = MC2_Tensor>
    : MC2_Op<mnemonic> {
  let arguments = (ins tensor:$x, MC2_Comm:$comm);
  let results = (outs tensor:$y);
  let assemblyFormat =
      "$x `across` `(` $comm `)` attr-dict `:` type($x) `->` type($y)";
  let hasVerifier = 1;
}

def MC2_AllReduceOp : MC2_PlainOp<"all_reduce"> {
  let summary = "Sum over ranks";
  let description = [{
    Widens each rank's `x` to f32, sums in the order `#mc2.halving<leaf = 1>`
    over the ranks, and rounds once. `y` has the type and shape of `x`.

    ```mlir
    %y = mc2.all_reduce %x across(%comm) : tensor<?x4xf32> -> tensor<?x4xf32>
    ```
  }];
}

def MC2_ReduceScatterOp : MC2_PlainOp<"reduce_scatter"> {
  let summary = "`all_reduce` of which each rank keeps some rows";
  let description = [{
    The first dimension is shared as in `mc2.matmul_reduce_scatter`, and (C7)
    holds.
  }];
}

def MC2_AllGatherOp
    : MC2_PlainOp<"all_gather", Non0RankedTensorOf<[MC2_Float, I8]>> {
  let summary = "Concatenation over ranks";
  let description = [{
    Joins each rank's `x` along the first dimension, in rank order. That
    dimension may differ between ranks, and (C8) holds.
  }];
}

#endif // MC2_NAMED_OPS_TD
