#include "compiler/artifact/KernelModule.h"

#include "abi/ManifestKeys.h"
#include "dialects/mc2/AttributeNames.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/SymbolTable.h"
#include "mlir/Target/LLVMIR/Export.h"
#include "llvm/IR/Constants.h"
#include "llvm/Linker/Linker.h"
#include "llvm/Transforms/Utils/ModuleUtils.h"

using namespace llvm;

namespace mc2 {

json::Array &KernelModule::variantsOf(const json::Object &kernel) {
  for (auto &[known, variants] : kernels)
    if (known == kernel)
      return variants;
  return kernels.emplace_back(kernel, json::Array()).second;
}

Error KernelModule::add(mlir::ModuleOp lowered, StringRef target) {
  std::unique_ptr<Module> part =
      mlir::translateModuleToLLVMIR(lowered, module->getContext(), "mc2");
  if (!part)
    return createStringError("cannot translate the kernels to LLVM IR");
  for (Function &function : *part)
    if (!function.isDeclaration())
      function.setLinkage(GlobalValue::InternalLinkage);

  for (mlir::Operation &op : lowered.getOps()) {
    auto description = op.getAttrOfType<mlir::DictionaryAttr>(attr::kernel);
    if (!description)
      continue;
    json::Object kernel = toJson(description);
    json::Array packers;
    if (json::Array *listed = kernel.getArray(key::packers))
      packers = std::move(*listed);
    kernel.erase(key::packers);

    json::Array &variants = variantsOf(kernel);
    // A function that ignores DTYPE is the same for each value of it.
    if (any_of(variants, [&](const json::Value &variant) {
          return variant.getAsObject()->getString(key::target) == target;
        }))
      continue;
    auto exportEntry = [&](StringRef name) {
      std::string symbol =
          ("mc2." + name + "." + describeType(kernel) + "." + target).str();
      if (Function *function = part->getFunction(name)) {
        function->setName(symbol);
        function->setLinkage(GlobalValue::ExternalLinkage);
        function->setVisibility(GlobalValue::HiddenVisibility);
      }
      return symbol;
    };
    for (json::Value &packer : packers)
      if (json::Object *fields = packer.getAsObject())
        (*fields)[key::entry] =
            exportEntry(fields->getString(key::entry).value_or(""));
    variants.push_back(json::Object{
        {key::target, target.str()},
        {key::entry, exportEntry(mlir::SymbolTable::getSymbolName(&op))},
        {key::packers, std::move(packers)}});
  }

  // Two kernels for one op and type must not get as far as the linker.
  if (Expected<Manifest> manifest = buildManifest(); !manifest)
    return manifest.takeError();
  host.optimize(*part);
  if (Linker::linkModules(*module, std::move(part)))
    return createStringError("cannot combine the variants of the kernels");
  return Error::success();
}

Expected<Manifest> KernelModule::buildManifest() const {
  Manifest manifest;
  for (auto [kernel, variants] : kernels) {
    kernel[key::variants] = std::move(variants);
    kernel[key::options] = options;
    if (Error error = manifest.add(std::move(kernel)))
      return error;
  }
  return manifest;
}

Expected<std::unique_ptr<Module>> KernelModule::finish() && {
  Expected<Manifest> manifest = buildManifest();
  if (!manifest)
    return manifest.takeError();
  Constant *text = ConstantDataArray::getString(
      module->getContext(), manifest->print(/*indented=*/false),
      /*AddNull=*/false);
  auto *global =
      new GlobalVariable(*module, text->getType(), /*isConstant=*/true,
                         GlobalValue::PrivateLinkage, text, "manifest");
  global->setSection(manifestSection);
  // For the link step alone, which writes one manifest for the whole library.
  global->setMetadata(LLVMContext::MD_exclude,
                      MDNode::get(module->getContext(), {}));
  appendToCompilerUsed(*module, global);
  return std::move(module);
}

} // namespace mc2
