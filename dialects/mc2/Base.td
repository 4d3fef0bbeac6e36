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
    Sources use the named ops. `mc2-batch-invariance` turns them into
    `mc2.reduce`, which states its order, and `mc2.gather`; later stages know
    only those.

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

def MC2_CollectiveAttr : I32EnumAttr<"Collective", "kind of collective", [
    I32EnumAttrCase<"AllReduce", 0, "all_reduce">,
    I32EnumAttrCase<"ReduceScatter", 1, "reduce_scatter">,
    I32EnumAttrCase<"AllGather", 2, "all_gather">]> {
  let cppNamespace = "::mc2";
}

def MC2_Float : AnyTypeOf<[F32, BF16, F16], "f32, bf16 or f16">;
def MC2_Tensor : Non0RankedTensorOf<[MC2_Float]>;
def MC2_Buffer : Non0RankedMemRefOf<[MC2_Float]>;
def MC2_Matrix : MemRefRankOf<[MC2_Float], [2]>;
def MC2_Shaped : AnyTypeOf<[MC2_Tensor, MC2_Buffer]>;
def MC2_RowTable : MemRefRankOf<[Index], [1]>;

#endif // MC2_BASE_TD
