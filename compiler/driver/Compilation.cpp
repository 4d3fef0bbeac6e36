#include "compiler/driver/Compilation.h"

#include "abi/ElementTypes.h"
#include "compiler/artifact/KernelModule.h"
#include "compiler/artifact/UnmarkedParts.h"
#include "compiler/elements/ElementFunctions.h"
#include "compiler/elements/ElementSource.h"
#include "compiler/frontend/Parser.h"
#include "compiler/support/Checkpoint.h"
#include "dialects/mc2/AttributeNames.h"

#include "mlir/Dialect/LLVMIR/Transforms/Passes.h"
#include "mlir/IR/Diagnostics.h"
#include "mlir/Interfaces/FunctionInterfaces.h"
#include "mlir/Pass/Pass.h"
#include "mlir/Pass/PassManager.h"
#include "llvm/Support/SourceMgr.h"

using namespace mlir;

namespace mc2 {

namespace {

class Compilation {
public:
  Compilation(StringRef path, const Options &options, const HostCompiler &host,
              raw_ostream &diagnostics)
      : path(path), options(options), host(host),
        context(MLIRContext::Threading::DISABLED),
        printDiagnostics(sourceFiles, &context, diagnostics),
        kernels(host, llvmContext, options.recorded), out(result.bytes) {
    DialectRegistry registry;
    registerDialects(registry);
    context.appendDialectRegistry(registry);
    context.printOpOnDiagnostic(false);
    if (const std::optional<std::string> &text = options.preprocessor.text)
      sourceFiles.AddNewSourceBuffer(
          llvm::MemoryBuffer::getMemBuffer(*text, path), {});
    context.getDiagEngine().registerHandler([this](Diagnostic &diagnostic) {
      return success(intercept(diagnostic));
    });
    // Passes are skipped once we stop. Actions within a pass cannot be.
    context.registerActionHandler(
        [](function_ref<void()> perform, const tracing::Action &action) {
          if (!stopsAtCheckpoint() || !isa<PassExecutionAction>(action))
            perform();
        });
  }

  std::optional<Compiled> run(ArrayRef<PreprocessedSource> sources);

private:
  bool intercept(Diagnostic &diagnostic);
  LogicalResult compileForType(const PreprocessedSource &source);
  LogicalResult runCommonStages(ModuleOp module);
  LogicalResult verifyHoldsKernels(ModuleOp module);
  std::vector<std::string> chooseTargets(ModuleOp module);
  LogicalResult runStages(ModuleOp module, Stage from, Stage to,
                          const Target *target = nullptr);
  llvm::Error emitCode();
  void print(ModuleOp module);
  void save(StringRef ending, function_ref<void(raw_ostream &)> write);
  LogicalResult report(llvm::Error error) {
    if (!error)
      return success();
    return emitError(FileLineColLoc::get(&context, path, 1, 1),
                     toString(std::move(error)));
  }

  StringRef path;
  const Options &options;
  const HostCompiler &host;
  MLIRContext context;
  llvm::SourceMgr sourceFiles;
  SourceMgrDiagnosticHandler printDiagnostics;
  llvm::LLVMContext llvmContext;
  KernelModule kernels;
  bool isFirstType = true, hasFatalWarning = false;
  Compiled result;
  llvm::raw_string_ostream out;
};

} // namespace

/// Returns whether it is not to be printed as it is. Each type repeats the same
/// remarks and warnings.
bool Compilation::intercept(Diagnostic &diagnostic) {
  if (diagnostic.getSeverity() == DiagnosticSeverity::Remark)
    return !options.showsRemarks || !isFirstType;
  if (diagnostic.getSeverity() != DiagnosticSeverity::Warning)
    return false;
  if (!options.hasWarnings || !options.warningsAreErrors)
    return !options.hasWarnings || !isFirstType;
  hasFatalWarning = true;
  emitError(diagnostic.getLocation()) << diagnostic.str() << " [-Werror]";
  return true;
}

LogicalResult Compilation::verifyHoldsKernels(ModuleOp module) {
  bool hasKernel = false;
  for (Operation &op : module.getOps()) {
    auto function = dyn_cast<FunctionOpInterface>(op);
    // Grids, and the constants that later stages make, are symbols too.
    if (!isa<SymbolOpInterface>(op) || isa<ModuleOp>(op))
      return op.emitOpError(
          "cannot be lowered: a source consists of functions");
    hasKernel |= function && function.isPublic();
  }
  if (!hasKernel)
    return module.emitError(
        "the source defines no op: it needs a public function");
  return success();
}

std::vector<std::string> Compilation::chooseTargets(ModuleOp module) {
  if (!options.targets.empty())
    return options.targets;
  if (auto generatedFor = module->getAttrOfType<StringAttr>(attr::target))
    return {generatedFor.str()};
  return getHostTargets();
}

LogicalResult Compilation::runStages(ModuleOp module, Stage from, Stage to,
                                     const Target *target) {
  while (from < to) {
    auto next = static_cast<Stage>(static_cast<int>(from) + 1);
    PassManager passes(&context);
    buildPipeline(passes, from, next, {target, options.verifiesInvariance});
    if (next == Stage::LLVMDialect && options.hasDebugInfo)
      passes.addPass(LLVM::createDIScopeForLLVMFuncOpPass());
    if (failed(passes.run(module)) || stopsAtCheckpoint())
      return failure();
    save((nameOf(next) + ".mlir").str(),
         [&](raw_ostream &text) { module.print(text); });
    from = next;
  }
  return success();
}

void Compilation::save(StringRef ending,
                       function_ref<void(raw_ostream &)> write) {
  if (!options.savesStages)
    return;
  std::string &saved = result.stages[ending.str()];
  llvm::raw_string_ostream text(saved);
  text << (saved.empty() ? "" : "\n// -----\n\n");
  write(text);
}

void Compilation::print(ModuleOp module) {
  if (!result.bytes.empty())
    out << "\n// -----\n\n";
  module.print(out);
}

/// Those that are the same for all targets.
LogicalResult Compilation::runCommonStages(ModuleOp module) {
  for (const Mark &mark : options.marks)
    if (failed(applyMark(module, mark)))
      return failure();
  if (failed(runStages(module, Stage::Input,
                       std::min(options.stage, Stage::Ordered))) ||
      hasFatalWarning)
    return failure();
  for (const FixedShape &shape : options.shapes)
    if (options.stage >= Stage::Ordered && failed(specialize(module, shape)))
      return failure();
  if (options.stage <= Stage::Ordered)
    return success();
  UnmarkedParts parts(module);
  if (failed(runStages(module, Stage::Ordered,
                       std::min(options.stage, Stage::Kernels))))
    return failure();
  parts.addToManifests(module);
  return success();
}

LogicalResult Compilation::compileForType(const PreprocessedSource &source) {
  for (StringRef file : source.files.keys())
    result.filesRead.insert(file.str());
  save("input.mlir", [&](raw_ostream &text) { text << source.text; });
  if (options.kind == Output::Preprocessed) {
    out << (result.bytes.empty() ? "" : "\n// -----\n\n") << source.text;
    return success();
  }
  OwningOpRef<ModuleOp> module = parse(source, path, context);
  if (!module || failed(verifyHoldsKernels(*module)) ||
      failed(defineElementFunctions(*module, source.elementBitcodes)) ||
      hasFatalWarning || failed(runCommonStages(*module)))
    return failure();
  if (options.stage <= Stage::Kernels) {
    print(*module);
    return success();
  }
  for (const std::string &name : chooseTargets(*module)) {
    const Target *target = findTarget(name);
    if (!target)
      return module->emitError(describeUnknownTarget(name));
    if (!target->runsOn(host.getArchitecture()))
      return module->emitError()
             << "was generated for " << name << "; pass --target " << name;
    OwningOpRef<ModuleOp> variant = module->clone();
    if (failed(runStages(*variant, Stage::Kernels, options.stage, target)))
      return failure();
    if (options.kind == Output::Mlir)
      print(*variant);
    else if (failed(report(kernels.add(*variant, target->name))) ||
             stopsAtCheckpoint())
      return failure();
  }
  return success();
}

llvm::Error Compilation::emitCode() {
  if (options.kind == Output::Preprocessed || options.kind == Output::Mlir)
    return llvm::Error::success();
  auto module = std::move(kernels).finish();
  if (!module)
    return module.takeError();
  save("ll", [&](raw_ostream &text) { text << **module; });
  if (options.kind == Output::LLVM) {
    out << **module;
    return llvm::Error::success();
  }
  auto format = options.kind == Output::Assembly
                    ? HostCompiler::Format::Assembly
                    : HostCompiler::Format::Object;
  return host.emit(**module, format).moveInto(result.bytes);
}

std::optional<std::vector<PreprocessedSource>>
preprocessForTypes(StringRef path, const Options &options,
                   raw_ostream &diagnostics) {
  std::vector<PreprocessedSource> sources;
  bool isTypeGiven =
      llvm::any_of(options.preprocessor.flags, [](StringRef flag) {
        return flag.split('=').first == "-DDTYPE" || flag == "-UDTYPE";
      });
  for (mc2_dtype type : kernelFloats) {
    PreprocessorOptions preprocessor = options.preprocessor;
    if (type != kernelFloats.front())
      preprocessor.flags.emplace_back("-w");
    if (!isTypeGiven)
      preprocessor.flags.push_back("-DDTYPE=" + std::string(nameOf(type)));
    std::optional<PreprocessedSource> source =
        preprocess(path, preprocessor, diagnostics);
    if (!source)
      return std::nullopt;
    bool isForEachType = !isTypeGiven && source->usedMacros.contains("DTYPE");
    if (isForEachType && type == MC2_F32 && source->skipsF32)
      continue;
    // A declaration is private. Without one, Clang has nothing to add.
    if (options.kind != Output::Preprocessed &&
        StringRef(source->text).contains("private"))
      for (const std::string &elements : options.elementSources) {
        auto bitcode = compileElementSource(elements, preprocessor.flags,
                                            source->files, diagnostics);
        if (!bitcode)
          return std::nullopt;
        source->elementBitcodes.push_back(std::move(*bitcode));
      }
    sources.push_back(std::move(*source));
    if (!isForEachType)
      break;
  }
  return sources;
}

std::optional<Compiled> Compilation::run(ArrayRef<PreprocessedSource> sources) {
  for (const PreprocessedSource &source : sources) {
    if (failed(compileForType(source)))
      return std::nullopt;
    isFirstType = false;
  }
  if (failed(report(emitCode())) || stopsAtCheckpoint())
    return std::nullopt;
  return std::move(result);
}

std::optional<Compiled> compile(StringRef path,
                                ArrayRef<PreprocessedSource> sources,
                                const Options &options,
                                const HostCompiler &host,
                                raw_ostream &diagnostics) {
  return Compilation(path, options, host, diagnostics).run(sources);
}

} // namespace mc2
