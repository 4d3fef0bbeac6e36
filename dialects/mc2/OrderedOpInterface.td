// What the analyses and passes need to know of an ordered op.
#ifndef MC2_ORDERED_OP_INTERFACE_TD
#define MC2_ORDERED_OP_INTERFACE_TD

include "dialects/mc2/Base.td"
include "mlir/Interfaces/DestinationStyleOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

class MC2_Method<string description, string result, string name, dag arguments,
                 string default>
    : InterfaceMethod<description, result, name, arguments, "",
                      "return " # default # ";">;

def OrderedOpInterface : OpInterface<"OrderedOpInterface"> {
  let cppNamespace = "::mc2";
  let description = [{
    An op whose order of summation is fixed. It overwrites all of its
    destinations, and works on tensors or on buffers. The proof, the analysis of
    sizes, bufferisation and the manifest ask it these questions. Each default
    suits an op that computes on one rank and has no special operand.
  }];
  let methods = [
    MC2_Method<[{
      Returns how the op's loops index its operands, with a result last. An op
      that only moves rows between ranks has no loops, and returns nothing.
    }], "::llvm::SmallVector<::mc2::Access>", "getAccesses", (ins), "{}">,
    MC2_Method<"Says what a loop that the result lacks does with its elements.",
      "::mc2::LoopKind", "getLoopKind", (ins "unsigned":$loop),
      "::mc2::LoopKind::Reduction">,
    MC2_Method<"Returns the loop whose position reaches the result, if one does.",
      "std::optional<::mc2::IndexUse>", "getIndexUse", (ins), "std::nullopt">,
    MC2_Method<"Returns the relations of sizes that the loops do not show.",
      "::llvm::SmallVector<::mc2::SizeRelation>", "getSizeRelations", (ins), "{}">,
    MC2_Method<"Says which strides the op's kernel can follow in an operand.",
      "::mc2::LayoutNeed", "getLayoutNeed", (ins "::mlir::OpOperand &":$operand),
      "::mc2::LayoutNeed::Matrix">,
    MC2_Method<[{
      If the operand holds weights that a caller may pack, returns the axis that
      it shares with the result.
    }], "std::optional<int64_t>", "getPackedColumnAxis",
      (ins "::mlir::OpOperand &":$operand), "std::nullopt">,
    MC2_Method<"Says whether an operand is data, or describes other operands.",
      "::mc2::OperandKind", "getOperandKind", (ins "::mlir::OpOperand &":$operand),
      "::mc2::OperandKind::Data">,
    MC2_Method<[{
      Says whether each dimension of the operand that follows no loop is either
      1, or that of the result.
    }], "bool", "mayBroadcast", (ins "::mlir::Value":$operand), "false">,
    MC2_Method<"Says whether the result's rows are tokens that experts sort.",
      "bool", "hasRowsByExpert", (ins), "false">,
    MC2_Method<"Says whether all ranks get the same result.",
      "::mc2::ResultOnRanks", "getResultOnRanks", (ins),
      "::mc2::ResultOnRanks::FollowsOperands">,
    MC2_Method<"Returns the axis along which the ranks' parts are concatenated.",
      "std::optional<::mc2::Axis>", "getJoinedAxis", (ins), "std::nullopt">
  ];
  // Upstream's interface cannot be a base outside of its own namespace.
  let extraClassDeclaration = [{
    ::mlir::DestinationStyleOpInterface asDestinationStyle() {
      return ::llvm::cast<::mlir::DestinationStyleOpInterface>(getOperation());
    }
  }];
}

// `methods` lists those of the interface for which the op has its own answer.
class MC2_OrderedOp<string mnemonic, list<string> methods, list<Trait> traits = []>
    : MC2_Op<mnemonic, traits # [
          DestinationStyleOpInterface,
          DeclareOpInterfaceMethods<OrderedOpInterface, methods>,
          DeclareOpInterfaceMethods<MemoryEffectsOpInterface>]>;

// The ordered form of the named op `mnemonic`, with the destination `out`.
class MC2_IntoOp<string mnemonic, list<string> methods, list<Trait> traits = []>
    : MC2_OrderedOp<mnemonic # "_into", methods, traits> {
  let results = (outs Optional<AnyRankedTensor>:$result);
  string outFormat = [{
    `outs` `(` $out `:` type($out) `)` (`->` type($result)^)?
  }];
  let extraClassDeclaration = [{
    ::mlir::MutableOperandRange getDpsInitsMutable() { return getOutMutable(); }
  }];
  let extraClassDefinition = [{
    void $cppClass::getEffects(
        ::llvm::SmallVectorImpl<::mlir::MemoryEffects::EffectInstance> &effects) {
      addEffects(*this, effects);
    }
  }];
  let hasVerifier = 1;
}

#endif // MC2_ORDERED_OP_INTERFACE_TD
