// Collects the variants of a source's kernels in one LLVM module.
#ifndef MC2_COMPILER_ARTIFACT_KERNELMODULE_H
#define MC2_COMPILER_ARTIFACT_KERNELMODULE_H

#include "compiler/artifact/HostCompiler.h"
#include "compiler/artifact/Manifest.h"

#include "llvm/IR/Module.h"

namespace mlir {
class ModuleOp;
} // namespace mlir

namespace mc2 {

/// The section in which an object file carries its manifest.
inline constexpr llvm::StringLiteral manifestSection = ".mc2.manifest";

class KernelModule {
public:
  /// The manifest records `options` for each kernel.
  KernelModule(const HostCompiler &host, llvm::LLVMContext &context,
               std::vector<std::string> options)
      : host(host), options(std::move(options)),
        module(host.createModule(context)) {}

  /// Adds the kernels of `lowered`, which is in the LLVM dialect, as variants
  /// for `target`.
  llvm::Error add(mlir::ModuleOp lowered, llvm::StringRef target);

  /// The module, with the manifest in it.
  llvm::Expected<std::unique_ptr<llvm::Module>> finish() &&;

private:
  /// The variants so far of `kernel`, which is listed if it is new.
  llvm::json::Array &variantsOf(const llvm::json::Object &kernel);
  llvm::Expected<Manifest> buildManifest() const;

  const HostCompiler &host;
  std::vector<std::string> options;
  std::unique_ptr<llvm::Module> module;
  std::vector<std::pair<llvm::json::Object, llvm::json::Array>> kernels;
};

} // namespace mc2

#endif // MC2_COMPILER_ARTIFACT_KERNELMODULE_H
