// The mc2 dialect, with its types and attributes.
#ifndef MC2_BASE_TD
#define MC2_BASE_TD

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/EnumAttr.td"
include "mlir/IR/OpBase.td"

def MC2_Dialect : Dialect {
  let name = "mc2";
  let cppNamespace = "::mc2";
  let summary = "Fused matmul and collective operators, and orders of summation";
  let description = [{
    Sources use the named ops, and upstream's dialects. `mc2-batch-invariance`
    turns both into ordered ops: `mc2.reduce`, which states its order, `mc2.map`,
    `mc2.exchange`, and those whose names end in `_into`. Later stages know
    these through `OrderedOpInterface`.

    Every rank runs the same function. Ops that communicate have effects, so
    that no pass drops or reorders them.
  }];
  let useDefaultAttributePrinterParser = 1;
  let useDefaultTypePrinterParser = 1;
  let hasOperationAttrVerify = 1;
  let hasRegionArgAttrVerify = 1;
  let hasRegionResultAttrVerify = 1;
}

class MC2_Op<string mnemonic, list<Trait> traits = []>
    : Op<MC2_Dialect, mnemonic, traits>;

class MC2_Type<string name, string typeMnemonic> : TypeDef<MC2_Dialect, name> {
  let mnemonic = typeMnemonic;
}

def MC2_Comm : MC2_Type<"Comm", "comm"> {
  let summary = "communicator";
  let description = "The ranks that take part in a kernel's collectives.";
}

def MC2_Plan : MC2_Type<"Plan", "plan"> {
  let summary = "plan";
  let description = [{
    An order applied to sizes that are known at run time: steps on a stack of
    accumulators, some of which yield a partial result.
  }];
}

def MC2_Parts : MC2_Type<"Parts", "parts"> {
  let summary = "list of received matrices";
}

def MC2_Halving : AttrDef<MC2_Dialect, "Halving"> {
  let mnemonic = "halving";
  let summary = "order of summation";
  let description = [{
    A run of at most `leaf` terms is one ascending chain of steps from the
    initial value. A longer run is halved, the left half taking the odd term,
    and the halves are combined.
  }];
  let parameters = (ins "int64_t":$leaf);
  let assemblyFormat = "`<` struct(params) `>`";
  let genVerifyDecl = 1;
}

def MC2_Chain : AttrDef<MC2_Dialect, "Chain"> {
  let mnemonic = "chain";
  let summary = "one ascending chain";
  let description = [{
    All terms are one chain of steps, so where a term lies does not matter. This
    is the order along a sequence, whose length padding or a cache can change.
  }];
}

def MC2_Row : AttrDef<MC2_Dialect, "Row"> {
  let mnemonic = "row";
  let summary = "the order of row sums";
  let description = [{
    Term i belongs to lane i mod 64. Within a block of 2^18 terms, each lane is
    an ascending chain from the initial value. Blocks are combined lane by lane;
    the left part is the largest power of two below their number. Then lane j is
    combined with lane j + 32, j + 16, ... j + 1.
  }];
  let extraClassDeclaration = [{
    static constexpr int64_t lanes = 64, block = 1 << 18;
  }];
}

def MC2_TensorCores : AttrDef<MC2_Dialect, "TensorCores"> {
  let mnemonic = "tensor_cores";
  let summary = "the order for tensor cores";
  let description = [{
    This order is only for the product of two matrices of bf16, or of f16. Zeros
    fill the terms up to whole blocks of 64. The blocks are halved three times,
    or until one is left, the left half taking the odd block. A leaf is a chain
    from +0 in which each step adds 16 products as a tensor core of NVIDIA's
    Hopper does. Such a step takes the place of 16 fused multiply-adds.
  }];
}

def MC2_Order
    : AnyAttrOf<[MC2_Halving, MC2_TensorCores, MC2_Chain, MC2_Row], "order">;
def MC2_Tree : AnyAttrOf<[MC2_Halving, MC2_TensorCores], "order that has plans">;

def MC2_RoutineAttr : I32EnumAttr<"Routine", "math routine", [
    I32EnumAttrCase<"Exp", 0, "exp">,
    I32EnumAttrCase<"Log", 1, "log">,
    I32EnumAttrCase<"Tanh", 2, "tanh">,
    I32EnumAttrCase<"Erf", 3, "erf">,
    I32EnumAttrCase<"Sin", 4, "sin">,
    I32EnumAttrCase<"Cos", 5, "cos">,
    I32EnumAttrCase<"Pow", 6, "pow">,
    I32EnumAttrCase<"Log2", 7, "log2">,
    I32EnumAttrCase<"Log1p", 8, "log1p">,
    I32EnumAttrCase<"Expm1", 9, "expm1">,
    I32EnumAttrCase<"Sigmoid", 10, "sigmoid">,
    I32EnumAttrCase<"Silu", 11, "silu">,
    I32EnumAttrCase<"Gelu", 12, "gelu">,
    I32EnumAttrCase<"GeluTanh", 13, "gelu_tanh">,
    I32EnumAttrCase<"Softplus", 14, "softplus">,
    I32EnumAttrCase<"Floor", 15, "floor">,
    I32EnumAttrCase<"Ceil", 16, "ceil">,
    I32EnumAttrCase<"Trunc", 17, "trunc">,
    I32EnumAttrCase<"Round", 18, "round">,
    I32EnumAttrCase<"RoundEven", 19, "roundeven">]> {
  let cppNamespace = "::mc2";
}

def MC2_CollectiveAttr : I32EnumAttr<"Collective", "kind of collective", [
    I32EnumAttrCase<"AllReduce", 0, "all_reduce">,
    I32EnumAttrCase<"ReduceScatter", 1, "reduce_scatter">,
    I32EnumAttrCase<"AllGather", 2, "all_gather">]> {
  let cppNamespace = "::mc2";
}

def MC2_ExchangeAttr : I32EnumAttr<"ExchangeKind", "kind of exchange", [
    I32EnumAttrCase<"SplitColumns", 0, "split_columns">,
    I32EnumAttrCase<"SplitRows", 1, "split_rows">,
    I32EnumAttrCase<"ToExperts", 2, "to_experts">,
    I32EnumAttrCase<"FromExperts", 3, "from_experts">,
    I32EnumAttrCase<"CountTokens", 4, "count_tokens">]> {
  let cppNamespace = "::mc2";
}

def MC2_Init : Attr<Or<[F32Attr.predicate, I32Attr.predicate]>, "f32 or i32"> {
  let storageType = "::mlir::TypedAttr";
  let returnType = storageType;
  let convertFromStorage = "$_self";
}

def MC2_Float : AnyTypeOf<[F32, BF16, F16], "f32, bf16 or f16">;
def MC2_Tensor : Non0RankedTensorOf<[MC2_Float]>;
def MC2_Matrix : MemRefRankOf<[MC2_Float, I8, I32], [2]>;
def MC2_Element : AnyTypeOf<[F64, F32, BF16, F16, I1, I8, I16, I32, I64, Index],
                            "f64, f32, bf16, f16 or an integer">;
class MC2_ShapedOf<list<Type> elements>
    : AnyTypeOf<[RankedTensorOf<elements>, MemRefOf<elements>]>;
def MC2_Shaped : MC2_ShapedOf<[MC2_Float]>;
def MC2_Elements : MC2_ShapedOf<[MC2_Element]>;
def MC2_Maps : TypedArrayAttrBase<AffineMapAttr, "list of affine maps">;
def MC2_RowTable : MemRefRankOf<[Index], [1]>;

#endif // MC2_BASE_TD
