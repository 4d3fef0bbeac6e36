#include "abi/ManifestKeys.h"
#include "compiler/Passes.h"
#include "compiler/analysis/CodeDigest.h"
#include "compiler/conversion/to_ordered/Ordering.h"
#include "dialects/mc2/AttributeNames.h"

#include "mlir/Dialect/Shard/IR/ShardOps.h"

using namespace mlir;

namespace mc2 {

#define GEN_PASS_DEF_DIGESTCODEPASS
#include "compiler/Passes.h.inc"

namespace {

struct DigestCode : impl::DigestCodePassBase<DigestCode> {
  void runOnOperation() override {
    bool hasGrid = !getOperation().getOps<shard::GridOp>().empty();
    for (auto function : getOperation().getOps<FunctionOpInterface>()) {
      auto digest = [&] {
        return StringAttr::get(&getContext(), digestOfCode(function));
      };
      auto source = dyn_cast<func::FuncOp>(*function);
      if (source && source.isPublic() && isKernelOnTensors(source) &&
          (hasGrid ||
           llvm::any_of(source.getArgumentTypes(), llvm::IsaPred<CommType>)))
        function->setAttr(attr::code, digest());

      NamedAttrList kernel(
          function->getAttrOfType<DictionaryAttr>(attr::kernel));
      if (kernel.get(key::code)) {
        kernel.set(key::code, digest());
        function->setAttr(attr::kernel, kernel.getDictionary(&getContext()));
      }
    }
  }
};

} // namespace
} // namespace mc2
