// The mc2rt dialect, with its types and attributes.
#ifndef MC2RT_BASE_TD
#define MC2RT_BASE_TD

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/EnumAttr.td"
include "mlir/IR/OpBase.td"

def RT_Dialect : Dialect {
  let name = "mc2rt";
  let cppNamespace = "::mc2::rt";
  let summary = "Calls that a kernel makes to the runtime";
  let description = [{
    These ops mirror `abi/kernel_abi.h`. If one of them fails, say because a
    peer died, the kernel returns at once.
  }];
  let dependentDialects = ["::mc2::MC2Dialect", "::mlir::LLVM::LLVMDialect"];
  let useDefaultTypePrinterParser = 1;
}

class RT_Op<string mnemonic, list<Trait> traits = []>
    : Op<RT_Dialect, mnemonic, traits>;

def RT_Schedule : TypeDef<RT_Dialect, "Schedule"> {
  let mnemonic = "schedule";
  let summary = "schedule";
  let description = "How all ranks cut one collective into tiles.";
}

def RT_Route : I32EnumAttr<"Route", "who reads a slot", [
    I32EnumAttrCase<"Next", 0, "next">,
    I32EnumAttrCase<"Owners", 1, "owners">,
    I32EnumAttrCase<"All", 2, "all">]> {
  let cppNamespace = "::mc2::rt";
}

#endif // MC2RT_BASE_TD
