// Loops over elements, and the scalar ops of their bodies and of reductions.
#ifndef MC2_ELEMENT_OPS_TD
#define MC2_ELEMENT_OPS_TD

include "dialects/mc2/OrderedOpInterface.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def MC2_MapOp : MC2_OrderedOp<"map",
    ["getAccesses", "getLoopKind", "getLayoutNeed"],
    [AttrSizedOperandSegments, SingleBlock]> {
  let summary = "Computes each element of its results on its own";
  let description = [{
    The first loops are the dimensions of `outs`, and `maps` indexes `ins`. Any
    further loops run in ascending order, the last one fastest: the body then
    also takes what it yielded before, which at first is the element of `inits`.

    The constraints are (R1), (R2), (R4) and (R5) of `mc2.reduce`.

    ```mlir
    %y = mc2.map ins(%x : tensor<?x4xf32>) outs(%out : tensor<?x4xf32>)
        maps [affine_map<(m, n) -> (m, n)>] {
      ^bb0(%element: f32):
        %power = mc2.math exp %element : f32
        %rounded = mc2.round %power : f32
        mc2.yield %rounded : f32
    } -> tensor<?x4xf32>
    ```
  }];
  let arguments = (ins
    Variadic<MC2_Elements>:$inputs,
    Variadic<MC2_Elements>:$inits,
    Variadic<MC2_Elements>:$outs,
    MC2_Maps:$maps
  );
  let results = (outs Variadic<AnyRankedTensor>:$results);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = [{
    (`ins` `(` $inputs^ `:` type($inputs) `)`)?
    (`inits` `(` $inits^ `:` type($inits) `)`)?
    `outs` `(` $outs `:` type($outs) `)` `maps` $maps
    attr-dict-with-keyword $region (`->` type($results)^)?
  }];
  let extraClassDeclaration = [{
    ::mlir::MutableOperandRange getDpsInitsMutable() { return getOutsMutable(); }
    ::mlir::AffineMap getMap(unsigned input) {
      return ::llvm::cast<::mlir::AffineMapAttr>(getMaps()[input]).getValue();
    }
    unsigned getLoops();
    unsigned getResultLoops();
  }];
  let hasVerifier = 1;
  let hasRegionVerifier = 1;
}

def MC2_IndexOp : MC2_Op<"index", [NoMemoryEffect, HasParent<"MapOp">]> {
  let summary = "The position in one of a map's loops";
  let arguments = (ins I32Attr:$loop);
  let results = (outs Index:$result);
  let assemblyFormat = "$loop attr-dict";
  let extraClassDeclaration = [{
    MapOp getParentOp();
  }];
  let extraClassDefinition = [{
    MapOp $cppClass::getParentOp() {
      return ::llvm::cast<MapOp>((*this)->getParentOp());
    }
  }];
  let hasVerifier = 1;
}

def MC2_Floats
    : AnyTypeOf<[MC2_Float, RankedTensorOf<[MC2_Float]>, VectorOfNonZeroRankOf<[F32]>]>;

def MC2_MathOp : MC2_Op<"math", [
    Pure, SameOperandsAndResultType, Elementwise, Scalarizable]> {
  let summary = "One of the contract's math routines";
  let description = [{
    Applies a routine of docs/reference/numerics.md to a scalar, or to each
    element of a tensor or a vector: in f32, rounded once. Unlike the ops of `math`, it is never folded,
    since that would use the host's libm.

    ```mlir
    %y = mc2.math silu %x : tensor<?x4xbf16>
    ```
  }];
  let arguments = (ins
    MC2_RoutineAttr:$routine,
    Variadic<MC2_Floats>:$arguments
  );
  let results = (outs MC2_Floats:$result);
  let assemblyFormat = [{
    $routine $arguments attr-dict `:` type($result)
  }];
  let hasVerifier = 1;
}

def MC2_RoundOp : MC2_Op<"round", [Pure,
    TypesMatchWith<"the value is the result in f32", "result", "value",
                   "::mc2::withF32($_self)">]> {
  let summary = "Rounds an f32 to a result";
  let description = [{
    Rounds to nearest even and keeps subnormals. Every NaN becomes the positive
    quiet NaN with no payload, also from f32 to f32: which payload an operation
    passes on differs between CPUs.
  }];
  let arguments = (ins AnyTypeOf<[F32, VectorOfNonZeroRankOf<[F32]>]>:$value);
  let results = (outs
    AnyTypeOf<[MC2_Float, VectorOfNonZeroRankOf<[MC2_Float]>]>:$result);
  let assemblyFormat = "$value attr-dict `:` type($result)";
}

def MC2_YieldOp : MC2_Op<"yield", [Pure, Terminator]> {
  let summary = "The values of a region";
  let arguments = (ins Variadic<MC2_Element>:$values);
  let assemblyFormat = "$values attr-dict `:` type($values)";
}

#endif // MC2_ELEMENT_OPS_TD
