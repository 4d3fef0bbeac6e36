// The ops of torch-mlir's dialect that its exports to linalg hold.
include "mlir/IR/OpBase.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def TM_Dialect : Dialect {
  let name = "tm_tensor";
  let cppNamespace = "::mc2::tm";
  let summary = "What torch-mlir writes where linalg has no op";
  let description = [{
    These are only read. `mc2-batch-invariance` checks their shapes, and
    replaces them by ordered ops.
  }];
}

class TM_Op<string mnemonic, dag operands, string format>
    : Op<TM_Dialect, mnemonic, [Pure]> {
  let arguments = operands;
  let results = (outs Variadic<AnyRankedTensor>:$results);
  let assemblyFormat = format # "`->` type($results)";
}

def TM_AttentionOp : TM_Op<"attention",
    (ins Variadic<AnyRankedTensor>:$inputs, AnyRankedTensor:$out,
         OptionalAttr<F64Attr>:$scale), [{
    attr-dict `ins` `(` $inputs `:` type($inputs) `)`
    `outs` `(` $out `:` type($out) `)`
  }]> {
  let summary = "Attention on queries, keys, values and perhaps a mask";
}

def TM_ScanOp : TM_Op<"scan",
    (ins AnyRankedTensor:$input, Variadic<AnyRankedTensor>:$outs,
         I64Attr:$dimension, BoolAttr:$inclusive), [{
    `dimension` `(` $dimension `)` `inclusive` `(` $inclusive `)` attr-dict
    `ins` `(` $input `:` type($input) `)` `outs` `(` $outs `:` type($outs) `)`
    $region
  }]> {
  let summary = "Running results, such as a cumulative sum";
  let regions = (region SizedRegion<1>:$region);
}

def TM_ScatterOp : TM_Op<"scatter",
    (ins AnyRankedTensor:$updates, AnyRankedTensor:$indices,
         AnyRankedTensor:$original, DenseI64ArrayAttr:$dimension_map,
         BoolAttr:$unique_indices), [{
    attr-dict `unique_indices` `(` $unique_indices `)`
    `ins` `(` $updates `,` $indices `:` type($updates) `,` type($indices) `)`
    `outs` `(` $original `:` type($original) `)` $region
  }]> {
  let summary = "Updates the elements or slices that each row of `indices` names";
  let regions = (region SizedRegion<1>:$region);
}

def TM_SortOp : TM_Op<"sort",
    (ins Variadic<AnyRankedTensor>:$inputs, I64Attr:$dimension), [{
    attr-dict `dimension` `(` $dimension `)`
    `outs` `(` $inputs `:` type($inputs) `)` $region
  }]> {
  let summary = "Sorts several tensors alike";
  let regions = (region SizedRegion<1>:$region);
}

def TM_YieldOp : Op<TM_Dialect, "yield", [Pure, Terminator]> {
  let summary = "The value of a region";
  let arguments = (ins AnyType:$value);
  let assemblyFormat = "attr-dict $value `:` type($value)";
}
