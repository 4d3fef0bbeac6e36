#include "compiler/backends/cuda/lowering/Ptx.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Passes/PassBuilder.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/Target/TargetMachine.h"

#include <mutex>

using namespace llvm;

namespace mc2::cuda {

static Expected<std::unique_ptr<TargetMachine>>
createMachine(const Architecture &architecture) {
  static std::once_flag initialized;
  std::call_once(initialized, [] {
    LLVMInitializeNVPTXTargetInfo();
    LLVMInitializeNVPTXTarget();
    LLVMInitializeNVPTXTargetMC();
    LLVMInitializeNVPTXAsmPrinter();
  });
  Triple triple("nvptx64-nvidia-cuda");
  std::string problem;
  const llvm::Target *target = TargetRegistry::lookupTarget(triple, problem);
  if (!target)
    return createStringError(problem);
  TargetOptions options;
  // This puts .rn on each operation. Without it, the driver would fuse them.
  options.AllowFPOpFusion = FPOpFusion::Strict;
  return std::unique_ptr<TargetMachine>(target->createTargetMachine(
      triple, architecture.chip, architecture.features, options, std::nullopt,
      std::nullopt, CodeGenOptLevel::Less));
}

/// The driver optimises PTX once more, so a few cheap passes are enough here.
static Error optimize(Module &module, TargetMachine &machine) {
  LoopAnalysisManager loops;
  FunctionAnalysisManager functions;
  CGSCCAnalysisManager callGraph;
  ModuleAnalysisManager modules;
  PassBuilder builder(&machine);
  builder.registerModuleAnalyses(modules);
  builder.registerCGSCCAnalyses(callGraph);
  builder.registerFunctionAnalyses(functions);
  builder.registerLoopAnalyses(loops);
  builder.crossRegisterProxies(loops, functions, callGraph, modules);
  ModulePassManager passes;
  if (Error error = builder.parsePassPipeline(
          passes, "always-inline,globaldce,function(nvvm-intr-range,early-cse,"
                  "simplifycfg,instcombine<no-verify-fixpoint>,simplifycfg)"))
    return error;
  passes.run(module, modules);
  return Error::success();
}

/// Indentation and comments would be a fifth of a library's PTX.
static std::string compact(StringRef ptx) {
  std::string text;
  for (StringRef line : split(ptx, '\n')) {
    line = line.split("//").first.trim();
    if (line.empty())
      continue;
    for (char c : line)
      if (!isSpace(c) || (text.back() != ' ' && text.back() != ','))
        text += isSpace(c) ? ' ' : c;
    text += '\n';
  }
  return text;
}

Expected<std::string> emitPtx(Module &module,
                              const Architecture &architecture) {
  Expected<std::unique_ptr<TargetMachine>> machine =
      createMachine(architecture);
  if (!machine)
    return machine.takeError();
  module.setTargetTriple((*machine)->getTargetTriple());
  module.setDataLayout((*machine)->createDataLayout());
  // Upstream defines dynamic shared memory as an empty array, which PTX would
  // take for one static byte.
  for (GlobalVariable &shared : module.globals()) {
    shared.setInitializer(nullptr);
    shared.setLinkage(GlobalValue::ExternalLinkage);
    shared.setAlignment(Align(architecture.sharedAlignment));
  }
  for (Function &function : module)
    if (!function.isDeclaration() &&
        function.getCallingConv() != CallingConv::PTX_Kernel) {
      function.setLinkage(GlobalValue::InternalLinkage);
      function.removeFnAttr(Attribute::NoInline);
      function.addFnAttr(Attribute::AlwaysInline);
    }
  if (Error error = optimize(module, **machine))
    return error;

  SmallString<0> text;
  raw_svector_ostream out(text);
  legacy::PassManager passes;
  if ((*machine)->addPassesToEmitFile(passes, out, nullptr,
                                      CodeGenFileType::AssemblyFile))
    return createStringError("this LLVM cannot emit PTX");
  passes.run(module);
  return compact(text);
}

/// Returns what is wrong with an instruction, given its name and modifiers.
static StringRef findFault(ArrayRef<StringRef> parts) {
  if (parts.front() == "call")
    return "calls a function, whose arithmetic is not ours";
  if (is_contained(parts, "ftz"))
    return "flushes subnormals to zero";
  if (is_contained(parts, "approx") || is_contained(parts, "full"))
    return "is an approximation";
  bool rounds = is_contained(
      {"add", "sub", "mul", "mad", "fma", "div", "rcp", "sqrt"}, parts.front());
  if (rounds &&
      (parts.back().starts_with("f") || parts.back().starts_with("bf")) &&
      !is_contained(parts, "rn"))
    return "lacks .rn, so the driver may choose its rounding";
  return "";
}

Error verifyExact(StringRef ptx) {
  bool isForHopper = ptx.contains((".target " + hopper.chip + "\n").str());
  for (StringRef line : split(ptx, '\n')) {
    StringRef instruction = line.trim();
    if (instruction.starts_with("@"))
      instruction = getToken(instruction).second;
    SmallVector<StringRef> parts;
    getToken(instruction).first.split(parts, '.');
    StringRef fault = findFault(parts);
    if (is_contained({"mma", "wmma", "wgmma"}, parts.front()) && !isForHopper)
      fault = "adds as the card's tensor cores like, and any card could run it";
    if (!fault.empty())
      return createStringError("'" + line.trim() + "' " + fault);
  }
  return Error::success();
}

} // namespace mc2::cuda
