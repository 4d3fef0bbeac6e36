// The command line of ops-compile.
#ifndef MC2_COMPILER_DRIVER_OPTIONS_H
#define MC2_COMPILER_DRIVER_OPTIONS_H

#include "abi/Targets.h"
#include "compiler/frontend/Marks.h"
#include "compiler/frontend/Preprocessor.h"
#include "compiler/pipelines/Pipelines.h"
#include "compiler/transforms/Specialize.h"

#include "llvm/ADT/ArrayRef.h"
#include "llvm/Support/Error.h"

namespace mc2 {

enum class Output {
  Help,
  Version,
  Preprocessed,
  Mlir,
  LLVM,
  Assembly,
  Object,
  SharedLibrary
};

struct Options {
  Output kind = Output::SharedLibrary;
  /// For Output::Mlir.
  Stage stage = Stage::LLVMDialect;
  std::vector<std::string> sources, elementSources, objects;
  /// Those given as @FILE.
  std::vector<std::string> argumentFiles;
  std::string output, aclnnFolder;
  bool listsDependencies = false, namesDependencyFile = false;
  std::string dependencyFile;
  /// Empty means all for this machine's architecture.
  std::vector<std::string> targets;
  /// Unless a target chooses another, that of this machine.
  std::optional<Architecture> architecture;
  /// Its family, or nothing.
  llvm::StringRef soc;
  std::vector<FixedShape> shapes;
  std::vector<Mark> marks;
  PreprocessorOptions preprocessor;
  unsigned optimizationLevel = 2;
  bool hasDebugInfo = false, savesStages = false, showsRemarks = false;
  bool verifiesInvariance = true;
  bool hasWarnings = true, warningsAreErrors = false;
  /// The options that shape the code, for the manifest.
  std::vector<std::string> recorded;
  /// Those that only Ascend's compiler has a use for.
  std::vector<std::string> ignored;
};

llvm::Expected<Options> parseOptions(llvm::ArrayRef<const char *> arguments);

std::string getUsage();

/// As --emit has it.
llvm::StringRef nameOf(Stage stage);

/// The targets for this machine's CPU, which `--target host` stands for.
std::vector<std::string> getHostTargets();

} // namespace mc2

#endif // MC2_COMPILER_DRIVER_OPTIONS_H
