// The ops that remain once orders are fixed.
#ifndef MC2_ORDERED_OPS_TD
#define MC2_ORDERED_OPS_TD

include "dialects/mc2/OrderedOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def MC2_ReduceOp : MC2_OrderedOp<"reduce",
    ["getAccesses", "getLayoutNeed", "getPackedColumnAxis", "getResultOnRanks"],
    [AttrSizedOperandSegments]> {
  let summary = "Reduction in a stated order";
  let description = [{
    `maps` indexes `ins`, `extras` and `outs`, in that order. The one loop
    dimension that `outs` lacks is reduced, along `order`:

    - `step(in..., acc)` extends a chain, which starts at `init`;
    - `combine(left, right)` joins two subtrees;
    - `finish(sum, extra...)` gives the element of the result.

    With `all_reduce` or `reduce_scatter`, the order is a halving or
    `#mc2.tensor_cores`, and the reduced dimension runs on through the ranks;
    without such a dimension, each rank gives one term. With
    `reduce_scatter`, the first dimension of `extras` and `outs` is this rank's
    share of that of `ins`.

    Accumulators have the type of `init`. `init i32 0` is only for the exact sum
    of products of two i8 matrices, which has no need of an order.

    On buffers, `rows` says for each row of the first input which row of
    `extras` and `outs` it belongs to.

    - (R1) There is a map for each operand, with a result for each of its
      dimensions, and each is a projected permutation of the same loops.
    - (R2) Each loop is in some operand, and all of those agree on its size.
    - (R3) Exactly one loop is reduced, or none across ranks. `extras` do not
      use it.
    - (R4) The regions take and yield the element types of the operands and the
      type of `init`.
    - (R5) Operands are all tensors, or all buffers.
    - (R6) With `#mc2.tensor_cores`, it is a product of two matrices of bf16, or
      of f16: `init` is +0, `step` a fused multiply-add of the widened inputs,
      and `combine` an addition.

    ```mlir
    %y = mc2.reduce ins(%x, %w : tensor<?x8xf32>, tensor<8x4xf32>)
        outs(%out : tensor<?x4xf32>) maps [#mk, #kn, #mn]
        order #mc2.halving<leaf = 128> init 0.0 across(%comm, all_reduce)
      step { ^bb0(%a: f32, %b: f32, %acc: f32):
        %next = math.fma %a, %b, %acc : f32
        mc2.yield %next : f32
      } combine { ^bb0(%left: f32, %right: f32):
        %sum = arith.addf %left, %right : f32
        mc2.yield %sum : f32
      } finish { ^bb0(%sum: f32):
        %rounded = mc2.round %sum : f32
        mc2.yield %rounded : f32
      } -> tensor<?x4xf32>
    ```
  }];
  let arguments = (ins
    Variadic<MC2_Elements>:$inputs,
    Variadic<MC2_Elements>:$extras,
    MC2_Shaped:$out,
    Optional<MC2_RowTable>:$rows,
    Optional<MC2_Comm>:$comm,
    MC2_Maps:$maps,
    MC2_Order:$order,
    MC2_Init:$init,
    OptionalAttr<MC2_CollectiveAttr>:$collective
  );
  let results = (outs Optional<RankedTensorOf<[MC2_Float]>>:$result);
  let regions = (region SizedRegion<1>:$step, SizedRegion<1>:$combine,
                        SizedRegion<1>:$finish);
  let assemblyFormat = [{
    `ins` `(` $inputs `:` type($inputs) `)`
    (`extras` `(` $extras^ `:` type($extras) `)`)?
    `outs` `(` $out `:` type($out) `)`
    (`rows` `(` $rows^ `:` type($rows) `)`)?
    `maps` $maps `order` $order `init` custom<Init>($init)
    (`across` `(` $comm^ `,` $collective `)`)?
    attr-dict-with-keyword
    `step` $step `combine` $combine `finish` $finish (`->` type($result)^)?
  }];
  let extraClassDeclaration = [{
    ::mlir::MutableOperandRange getDpsInitsMutable() { return getOutMutable(); }
    /// `ins`, `extras` and `outs`: the operands that `maps` index.
    ::mlir::OperandRange getMappedOperands() {
      return getOperands().take_front(getInputs().size() + getExtras().size() + 1);
    }
    ::mlir::AffineMap getMap(unsigned operand) {
      return ::llvm::cast<::mlir::AffineMapAttr>(getMaps()[operand]).getValue();
    }
    ::mlir::AffineMap getOutMap() { return getMap(getMaps().size() - 1); }
    /// The order that a plan is made for. A chain is the halving that never
    /// halves. Null for the row order.
    ::mlir::Attribute getTree();
    bool usesTensorCores() { return ::llvm::isa<TensorCoresAttr>(getOrder()); }
    /// The loop that `outs` lacks.
    std::optional<unsigned> getReducedLoop();
    /// The loop that is shorter in `extras` and `outs` than in `ins`, or the
    /// other way round.
    std::optional<unsigned> getResizedLoop();
  }];
  let hasVerifier = 1;
  let hasRegionVerifier = 1;
}

def MC2_AllGatherIntoOp : MC2_IntoOp<"all_gather",
    ["getResultOnRanks", "getJoinedAxis", "getSizeRelations"]> {
  let summary = "`all_gather` into a destination";
  let arguments = (ins MC2_ShapedOf<[MC2_Float, I8]>:$input,
                       MC2_ShapedOf<[MC2_Float, I8]>:$out, MC2_Comm:$comm);
  let assemblyFormat = [{
    `ins` `(` $input `:` type($input) `)` `outs` `(` $out `:` type($out) `)`
    `across` `(` $comm `)` attr-dict (`->` type($result)^)?
  }];
}

class MC2_SizeOp<string mnemonic, list<Trait> traits>
    : MC2_Op<mnemonic, traits> {
  let arguments = (ins Index:$size, MC2_Comm:$comm);
  let results = (outs Index:$result);
  let assemblyFormat = "$size `across` `(` $comm `)` attr-dict";
}

def MC2_ShareSizeOp : MC2_SizeOp<"share_size", [Pure]> {
  let summary = "This rank's even share of a size";
}

// It communicates, but if it is unused it is so on all ranks, and may go.
def MC2_TotalSizeOp : MC2_SizeOp<"total_size", [MemoryEffects<[MemRead]>]> {
  let summary = "The sum of a size over all ranks";
}

def MC2_RequireOp : MC2_Op<"require"> {
  let summary = "Fails the call unless a condition holds";
  let description = [{
    In the message, `%d` stands for the next of the values, `%g` for the f32
    whose bits that value holds, and `%%` for a percent sign. The kernel returns
    at once; a task of `mc2rt.parallel` runs to its end first.

    ```mlir
    mc2.require %fits, "%d rows do not fit in %d"(%rows, %room)
    ```
  }];
  let arguments = (ins I1:$condition, StrAttr:$message, Variadic<Index>:$values);
  let assemblyFormat = "$condition `,` $message `(` $values `)` attr-dict";
  let extraClassDeclaration = "static constexpr size_t maxValues = 4;";
  let hasVerifier = 1;
}

#endif // MC2_ORDERED_OPS_TD
