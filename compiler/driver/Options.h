// The command line of ops-compile.
#ifndef MC2_COMPILER_DRIVER_OPTIONS_H
#define MC2_COMPILER_DRIVER_OPTIONS_H

#include "compiler/frontend/Preprocessor.h"
#include "compiler/pipelines/Pipelines.h"

#include "llvm/ADT/ArrayRef.h"
#include "llvm/Support/Error.h"

namespace mc2 {

enum class Product {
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
  Product product = Product::SharedLibrary;
  /// For Product::Mlir.
  Stage stage = Stage::LLVMDialect;
  std::vector<std::string> sources, objects;
  std::string output;
  std::string dependencyFile;
  /// Empty means all.
  std::vector<std::string> targets;
  PreprocessorOptions preprocessor;
};

llvm::Expected<Options> parseOptions(llvm::ArrayRef<const char *> arguments);

llvm::StringRef getUsage();

} // namespace mc2

#endif // MC2_COMPILER_DRIVER_OPTIONS_H
