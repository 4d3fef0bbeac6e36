#include "compiler/artifact/HostCompiler.h"

#include "compiler/support/Checkpoint.h"

#include "llvm/IR/LegacyPassManager.h"
#include "llvm/IR/Module.h"
#include "llvm/IR/OptBisect.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Passes/PassBuilder.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/Target/TargetMachine.h"

#include <mutex>

using namespace llvm;

namespace mc2 {

namespace {

/// Code generation asks this before each pass that it could do without.
struct CheckpointGate final : OptPassGate {
  bool isEnabled() const override { return true; }
  bool shouldRunPass(StringRef, StringRef) const override {
    return !stopsAtCheckpoint();
  }
};

/// Code generation cannot be left halfway, but passes over declarations.
struct DropRestOnStop final : FunctionPass {
  DropRestOnStop() : FunctionPass(id) {}
  bool runOnFunction(Function &done) override {
    if (!stopsAtCheckpoint())
      return false;
    for (Function &later :
         make_range(std::next(done.getIterator()), done.getParent()->end()))
      later.deleteBody();
    return true;
  }
  static inline char id;
};

} // namespace

HostCompiler::HostCompiler(std::unique_ptr<TargetMachine> machine,
                           unsigned level)
    : machine(std::move(machine)), level(level) {}
HostCompiler::HostCompiler(HostCompiler &&) noexcept = default;
HostCompiler::~HostCompiler() = default;

Expected<HostCompiler> HostCompiler::create(Architecture architecture,
                                            unsigned level) {
  static std::once_flag initialized;
  std::call_once(initialized, [] {
    LLVMInitializeX86TargetInfo();
    LLVMInitializeX86Target();
    LLVMInitializeX86TargetMC();
    LLVMInitializeX86AsmPrinter();
    LLVMInitializeAArch64TargetInfo();
    LLVMInitializeAArch64Target();
    LLVMInitializeAArch64TargetMC();
    LLVMInitializeAArch64AsmPrinter();
  });
  bool isX86 = architecture == Architecture::X86;
  Triple triple(isX86 ? "x86_64-unknown-linux-gnu"
                      : "aarch64-unknown-linux-gnu");
  std::string problem;
  const llvm::Target *target = TargetRegistry::lookupTarget(triple, problem);
  if (!target)
    return createStringError(problem);
  TargetOptions options;
  options.AllowFPOpFusion = FPOpFusion::Strict;
  return HostCompiler(
      std::unique_ptr<TargetMachine>(target->createTargetMachine(
          triple, isX86 ? "x86-64" : "generic", "", options, Reloc::PIC_,
          std::nullopt, static_cast<CodeGenOptLevel>(level))),
      level);
}

Architecture HostCompiler::getArchitecture() const {
  return machine->getTargetTriple().isX86() ? Architecture::X86
                                            : Architecture::AArch64;
}

void HostCompiler::adopt(Module &module) const {
  module.setTargetTriple(machine->getTargetTriple());
  module.setDataLayout(machine->createDataLayout());
}

std::unique_ptr<Module> HostCompiler::createModule(LLVMContext &context) const {
  auto module = std::make_unique<Module>("mc2", context);
  adopt(*module);
  return module;
}

void HostCompiler::optimize(Module &module) const {
  adopt(module);
  // Baseline x86-64 would be tuned for CPUs that dislike unaligned vectors.
  for (Function &function : module)
    if (!function.isDeclaration())
      function.addFnAttr("tune-cpu", "generic");

  if (level == 0)
    return;

  // The target stage has vectorised and unrolled all that it wants to be.
  PipelineTuningOptions tuning;
  tuning.LoopVectorization = tuning.LoopInterleaving = false;
  tuning.SLPVectorization = tuning.LoopUnrolling = false;
  PassInstrumentationCallbacks callbacks;
  callbacks.registerShouldRunOptionalPassCallback(
      [](StringRef, const Any &) { return !stopsAtCheckpoint(); });
  LoopAnalysisManager loops;
  FunctionAnalysisManager functions;
  CGSCCAnalysisManager callGraph;
  ModuleAnalysisManager modules;
  PassBuilder builder(machine.get(), tuning, std::nullopt, &callbacks);
  builder.registerModuleAnalyses(modules);
  builder.registerCGSCCAnalyses(callGraph);
  builder.registerFunctionAnalyses(functions);
  builder.registerLoopAnalyses(loops);
  builder.crossRegisterProxies(loops, functions, callGraph, modules);
  // What is left to do is little, so -O2 too takes the quickest pipeline.
  builder
      .buildPerModuleDefaultPipeline(level == 3 ? OptimizationLevel::O3
                                                : OptimizationLevel::O1)
      .run(module, modules);
}

Expected<std::string> HostCompiler::emit(Module &module, Format format) const {
  SmallString<0> bytes;
  raw_svector_ostream out(bytes);
  legacy::PassManager passes;
  if (machine->addPassesToEmitFile(passes, out, nullptr,
                                   format == Format::Object
                                       ? CodeGenFileType::ObjectFile
                                       : CodeGenFileType::AssemblyFile))
    return createStringError("this LLVM cannot emit code for " +
                             machine->getTargetTriple().str());
  static CheckpointGate &gate = *new CheckpointGate;
  module.getContext().setOptPassGate(gate);
  passes.add(new DropRestOnStop);
  passes.run(module);
  return std::string(bytes);
}

} // namespace mc2
