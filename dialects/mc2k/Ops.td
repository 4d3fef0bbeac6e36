// The kernels: what a back end has to generate code for.
include "dialects/mc2/LayerOps.td"

def K_Dialect : Dialect {
  let name = "mc2k";
  let cppNamespace = "::mc2::kernel";
  let summary = "Kernels on buffers, for any target";
  let description = [{
    Each op is one piece of arithmetic that a back end turns into loops. Nothing
    is left to recognise: an op has matrices for operands, a plan for its order,
    and regions for its scalar code. `mc2rt` ops around the kernels make the
    plans and move data between ranks. Sizes and values that all back ends would
    check alike have been checked before the op.

    A back end records its choices in `schedule`, which never changes a bit. It
    keeps a schedule of its own that is already there.
  }];
  let dependentDialects = ["::mc2::MC2Dialect"];
}

class K_Op<string mnemonic, dag operands, list<Trait> traits = []>
    : Op<K_Dialect, mnemonic, traits> {
  let arguments = !con(operands, (ins OptionalAttr<AnyAttr>:$schedule));
  let hasVerifier = 1;
}

class K_In<Type type> : Arg<type, "", [MemRead]>;
class K_Out<Type type> : Arg<type, "", [MemWrite]>;
class K_Buffer<list<Type> elements, list<int> ranks> : MemRefRankOf<elements, ranks>;
def K_Extras : Variadic<K_Buffer<[MC2_Element], [1, 2]>>;

def K_MatmulOp : K_Op<"matmul", (ins
    K_In<K_Buffer<[MC2_Float, I8], [2]>>:$lhs,
    K_In<K_Buffer<[MC2_Float, I8], [2, 3]>>:$rhs,
    Optional<Index>:$matrix,
    Arg<Optional<K_Buffer<[MC2_Float], [2]>>, "", [MemRead]>:$scale,
    Arg<Optional<K_Buffer<[MC2_Float], [2]>>, "", [MemRead]>:$offset,
    Optional<Index>:$group,
    Optional<Index>:$first_row,
    Arg<Optional<MC2_RowTable>, "", [MemRead]>:$rows,
    Optional<Index>:$first_column,
    Optional<MC2_Plan>:$plan,
    Optional<MC2_Parts>:$seed,
    Arg<K_Extras, "", [MemRead]>:$extras,
    K_Out<K_Buffer<[MC2_Element], [2, 3]>>:$out,
    Arg<Variadic<K_Buffer<[MC2_Element], [2]>>, "", [MemWrite]>:$more_outs,
    MC2_Init:$init,
    UnitAttr:$transposed,
    UnitAttr:$tensor_cores), [AttrSizedOperandSegments]> {
  let summary = "A matmul, or one rank's subtrees of it";
  let description = [{
    Sums over the columns of `lhs` and the rows of `rhs` along `plan`, with the
    regions of `mc2.reduce`. `rhs` is KxN, or NxK if `transposed`; with `matrix`,
    it is a stack of those, and this picks one. If `rhs` is an argument with
    `mc2.packable`, the back end offers a packed form of it. With `scale`, `rhs`
    holds integers, which stand for weights as in `mc2k.dequantize`.

    With `tensor_cores`, `plan` is one of `#mc2.tensor_cores`, and the steps of
    that order take the place of `step`. A plan's step that ends inside a block
    of 64 terms goes on to the block's end, with zeros for both operands.

    | | With `finish` | Without: a partial matmul |
    |-|-|-|
    | `out` | The result, M x N | Rows x partial results x columns, with room for whole groups of 64 columns |
    | `rows` | The row of `out` and `extras` for each row of `lhs` | The row of `lhs` for each row of `out` |
    | `first_column` | | The column of `rhs` at which `out` begins, a multiple of 64 |
    | `seed` | | The accumulators of a leaf that another rank began |

    Each of `extras` is a row, a matrix of one column, or has the shape of `out`.
    `finish` yields an element for `out`, and one for each of `more_outs`, which
    have its shape. Each element is stored once, after its `extras` are read.

    - (K1) All buffers but `rhs` have contiguous rows.
    - (K2) The operands agree on their sizes, and `rhs` has three dimensions
      exactly if there is a `matrix`.
    - (K3) A sum of floats has a plan. A sum in i32 is the exact one of two i8
      matrices, and has none.
    - (K4) `scale`, `offset`, `group` and `first_row` come together, with an
      `rhs` of i8 that is one KxN matrix.
    - (K5) Only a partial matmul has `first_column` and `seed`, and it has no
      `extras` or `more_outs`.
    - (K6) The regions take and yield the operands' element types. `step` and
      `combine` use nothing from outside but constants.
    - (K11) With `tensor_cores`, there is no `scale`, and (R6) of `mc2.reduce`
      holds.

    ```mlir
    mc2k.matmul ins(%x, %w : memref<?x8xf32>, memref<8x4xf32>) plan(%plan)
        outs(%y : memref<?x4xf32>) init 0.0
      step { ^bb0(%a: f32, %b: f32, %acc: f32):
        %next = math.fma %a, %b, %acc : f32
        mc2.yield %next : f32
      } combine { ^bb0(%left: f32, %right: f32):
        %sum = arith.addf %left, %right : f32
        mc2.yield %sum : f32
      } finish { ^bb0(%sum: f32):
        %rounded = mc2.round %sum : f32
        mc2.yield %rounded : f32
      }
    ```
  }];
  let regions = (region SizedRegion<1>:$step, SizedRegion<1>:$combine,
                        MaxSizedRegion<1>:$finish);
  let builders = [
    OpBuilder<(ins "::mlir::Value":$lhs, "::mlir::Value":$rhs, "::mlir::Value":$out,
                   "::mlir::TypedAttr":$init, "bool":$transposed,
                   "bool":$tensorCores), [{
      build($_builder, $_state, lhs, rhs, {}, {}, {}, {}, {}, {}, {}, {}, {},
            ::mlir::ValueRange(), out, ::mlir::ValueRange(), init, transposed,
            tensorCores, ::mlir::Attribute());
    }]>
  ];
  let assemblyFormat = [{
    `ins` `(` $lhs `,` $rhs (`transposed` $transposed^)? `:` type($lhs) `,` type($rhs) `)`
    (`matrix` `(` $matrix^ `)`)?
    (`scale` `(` $scale^ `:` type($scale) `)`)?
    (`offset` `(` $offset^ `:` type($offset) `)`)?
    (`group` `(` $group^ `)`)? (`first_row` `(` $first_row^ `)`)?
    (`rows` `(` $rows^ `:` type($rows) `)`)?
    (`first_column` `(` $first_column^ `)`)?
    (`tensor_cores` $tensor_cores^)? (`plan` `(` $plan^ `)`)? (`seed` `(` $seed^ `)`)?
    (`extras` `(` $extras^ `:` type($extras) `)`)?
    `outs` `(` $out `:` type($out) `)`
    (`more_outs` `(` $more_outs^ `:` type($more_outs) `)`)? `init` custom<Init>($init)
    (`schedule` $schedule^)? attr-dict-with-keyword
    `step` $step `combine` $combine (`finish` $finish^)?
  }];
  let extraClassDeclaration = [{
    bool isPartial() { return getFinish().empty(); }
    /// `out`, and then `more_outs`.
    ::mlir::OperandRange getOuts() {
      return getOperands().take_back(1 + getMoreOuts().size());
    }
  }];
  let hasRegionVerifier = 1;
}

def K_JoinOp : K_Op<"join", (ins
    MC2_Parts:$parts,
    MC2_Plan:$plan,
    Arg<K_Extras, "", [MemRead]>:$extras,
    K_Out<MC2_Matrix>:$out)> {
  let summary = "Completes a reduction from the parts of all ranks";
  let description = [{
    Runs `plan`, whose term i is the i-th matrix in `parts`. `load` turns an
    element of a part into the value of its subtree. `combine`, `finish` and
    `extras` are those of `mc2k.matmul`, and (K1) holds.
  }];
  let regions = (region SizedRegion<1>:$load, SizedRegion<1>:$combine,
                        SizedRegion<1>:$finish);
  let assemblyFormat = [{
    $parts (`extras` `(` $extras^ `:` type($extras) `)`)?
    `outs` `(` $out `:` type($out) `)` `plan` `(` $plan `)`
    (`schedule` $schedule^)? attr-dict-with-keyword
    `load` $load `combine` $combine `finish` $finish
  }];
  let extraClassDeclaration =
      "::mlir::OperandRange getOuts() { return getOperands().take_back(1); }";
  let hasRegionVerifier = 1;
}

def K_RowsOp : K_Op<"rows", (ins
    Variadic<Index>:$local_sizes,
    Optional<MC2_Plan>:$plan,
    ConfinedAttr<I32Attr, [IntNonNegative]>:$depth),
    [AttrSizedOperandSegments, NoTerminator, SingleBlock, RecursiveMemoryEffects]> {
  let summary = "Takes each row through several maps and reductions";
  let description = [{
    The body holds `mc2.map` and `mc2.reduce` ops on buffers. A row is a position
    in the first `depth` dimensions of their results. No row needs another, so a
    back end may take one through all the ops while it is in the cache.

    The body's arguments are buffers that only these ops use, so one row of each
    is enough. `local_sizes` has their dynamic sizes, in order.

    - (K7) The body has at least one op, and only maps, reductions on one rank,
      and ops that walk along rows, such as `mc2.scan`. Their results have
      `depth` or more dimensions, and for a walk exactly one more.
    - (K8) An op reads what an earlier one wrote only in its own row.
    - (K9) There is a size for each dynamic dimension of the body's arguments.
    - (K10) There is a plan exactly if a reduction has a tree or a chain. That
      reduction is the only op.
  }];
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = [{
    `depth` $depth (`local_sizes` `(` $local_sizes^ `)`)? (`plan` `(` $plan^ `)`)?
    (`schedule` $schedule^)? attr-dict-with-keyword $region
  }];
  let hasVerifier = 0;
  let hasRegionVerifier = 1;
}

// These have the operands of the named op, which explains them, on buffers.
class K_LayerOp<string mnemonic, dag operands, string format, list<Trait> traits = []>
    : K_Op<mnemonic, operands,
           traits # [DeclareOpInterfaceMethods<MemoryEffectsOpInterface>]> {
  let assemblyFormat =
      format # "`outs` `(` $out `:` type($out) `)` (`schedule` $schedule^)?";
  let extraClassDefinition = [{
    void $cppClass::getEffects(
        ::llvm::SmallVectorImpl<::mlir::MemoryEffects::EffectInstance> &effects) {
      readAllButOut(getOutMutable(), effects);
    }
  }];
}

def K_AttentionOp : K_LayerOp<"attention",
    !con(AttentionOperands, (ins MC2_Plan:$plan, MemRefOf<[MC2_Float]>:$out)),
    AttentionFormat # "`plan` `(` $plan `)`", [AttrSizedOperandSegments]> {
  let summary = "The kernel of `mc2.attention`";
  let description = [{
    `plan` is the order of the product of a query and a key. The keys' weights
    and values are each summed in one ascending chain. All rows are contiguous.
  }];
}

def K_WriteCacheOp : K_LayerOp<"write_cache",
    !con(WriteCacheOperands, (ins MemRefOf<[MC2_Float]>:$out)), WriteCacheFormat,
    [AllElementTypesMatch<["x", "cache", "out"]>]> {
  let summary = "The kernel of `mc2.write_cache`";
  let description = "`out` may be the memory of `cache`. All rows are contiguous.";
}

def K_SampleOp : K_LayerOp<"sample",
    !con(SampleOperands, (ins MemRefOf<[I64]>:$out)), SampleFormat> {
  let summary = "The kernel of `mc2.sample`";
  let description = [{
    It fails the call for a request with an impossible parameter, or whose
    largest logit is not finite. All rows are contiguous.
  }];
}

def K_DequantizeOp : K_LayerOp<"dequantize", (ins
    MemRefOf<[I8]>:$w, MemRefOf<[MC2_Float]>:$scale, MemRefOf<[MC2_Float]>:$offset,
    Index:$group, Index:$first_row, MemRefOf<[MC2_Float]>:$out), DequantizeFormat,
    [AllElementTypesMatch<["scale", "offset", "out"]>]> {
  let summary = "The kernel of `mc2.dequantize`, for weights that must be stored";
  let description = "`group` is never 0. All buffers but `w` have contiguous rows.";
}

def K_BlockMatmulOp : K_LayerOp<"block_matmul",
    !con(BlockMatmulOperands, (ins MemRefOf<[MC2_Float]>:$out)), BlockMatmulFormat> {
  let summary = "The kernel of `mc2.block_matmul`";
  let description = "All rows are contiguous.";
}

def K_CopyOp : K_Op<"copy", (ins
    K_In<K_Buffer<[MC2_Element], [2]>>:$source,
    K_Out<K_Buffer<[MC2_Element], [2]>>:$out),
    [AllElementTypesMatch<["source", "out"]>]> {
  let summary = "Copies a tile of a collective";
  let description = "Both are matrices of one shape with contiguous rows.";
  let assemblyFormat = [{
    $source `:` type($source) `outs` `(` $out `:` type($out) `)`
    (`schedule` $schedule^)? attr-dict
  }];
}
