// The ordered ops in which a step along a row needs the steps before it.
#ifndef MC2_ROW_OPS_TD
#define MC2_ROW_OPS_TD

include "dialects/mc2/OrderedOpInterface.td"

def WalksRows : NativeOpTrait<"WalksRows"> { let cppNamespace = "::mc2"; }

// A row is the last dimension. All operands agree on the others.
class MC2_WalkOp<string mnemonic, list<string> methods>
    : MC2_OrderedOp<mnemonic, methods # ["getAccesses", "getLayoutNeed"],
                    [WalksRows]> {
  let results = (outs Optional<AnyRankedTensor>:$result);
  let extraClassDeclaration = [{
    ::mlir::MutableOperandRange getDpsInitsMutable() { return getOutMutable(); }
  }];
  let extraClassDefinition = [{
    void $cppClass::getEffects(
        ::llvm::SmallVectorImpl<::mlir::MemoryEffects::EffectInstance> &effects) {
      addEffects(*this, effects);
    }
    LayoutNeed $cppClass::getLayoutNeed(::mlir::OpOperand &) {
      return LayoutNeed::AnyStrides;
    }
  }];
  let hasVerifier = 1;
}

def MC2_ScanOp : MC2_WalkOp<"scan", ["getLoopKind", "getSizeRelations"]> {
  let summary = "Running results along each row";
  let description = [{
    The first element is copied. Each later one is what the body makes of the
    result before it and of the input's element, in that order.
  }];
  let arguments = (ins MC2_Elements:$input, MC2_Elements:$out);
  let regions = (region SizedRegion<1>:$body);
  let assemblyFormat = [{
    `ins` `(` $input `:` type($input) `)` `outs` `(` $out `:` type($out) `)`
    attr-dict-with-keyword $body (`->` type($result)^)?
  }];
}

def MC2_ArgsortOp : MC2_WalkOp<"argsort", ["getSizeRelations"]> {
  let summary = "The positions of each row's keys, from the smallest key on";
  let description = "Keys are signed. Those that are equal keep their order.";
  let arguments = (ins MC2_ShapedOf<[I64]>:$keys, MC2_ShapedOf<[I64]>:$out);
  let assemblyFormat = [{
    `ins` `(` $keys `:` type($keys) `)` `outs` `(` $out `:` type($out) `)`
    attr-dict (`->` type($result)^)?
  }];
}

def MC2_ScatterOp : MC2_WalkOp<"scatter", ["getLoopKind", "getIndexUse"]> {
  let summary = "Updates the elements of each row that `indices` names";
  let description = [{
    The result starts as `original`. Updates are applied in ascending order: the
    body takes an update and the element so far. An index outside the row fails
    the call.
  }];
  let arguments = (ins MC2_Elements:$original, MC2_Elements:$updates,
                       MC2_ShapedOf<[I64]>:$indices, MC2_Elements:$out);
  let regions = (region SizedRegion<1>:$body);
  let assemblyFormat = [{
    `ins` `(` $original `,` $updates `,` $indices `:`
              type($original) `,` type($updates) `,` type($indices) `)`
    `outs` `(` $out `:` type($out) `)`
    attr-dict-with-keyword $body (`->` type($result)^)?
  }];
}

#endif // MC2_ROW_OPS_TD
