// From LLVM IR to machine code for the processor that calls the kernels.
#ifndef MC2_COMPILER_ARTIFACT_HOSTCOMPILER_H
#define MC2_COMPILER_ARTIFACT_HOSTCOMPILER_H

#include "abi/Targets.h"

#include "llvm/Support/Error.h"

#include <memory>

namespace llvm {
class LLVMContext;
class Module;
class TargetMachine;
} // namespace llvm

namespace mc2 {

/// For an architecture's baseline: each function names the extensions that it
/// needs.
class HostCompiler {
public:
  /// `level` is that of -O. None changes a result's bits.
  static llvm::Expected<HostCompiler> create(Architecture architecture,
                                             unsigned level);
  HostCompiler(HostCompiler &&) noexcept;
  ~HostCompiler();

  Architecture getArchitecture() const;
  std::unique_ptr<llvm::Module> createModule(llvm::LLVMContext &context) const;
  /// Also gives a module from elsewhere this compiler's triple and layout.
  void optimize(llvm::Module &module) const;

  enum class Format { Assembly, Object };
  llvm::Expected<std::string> emit(llvm::Module &module, Format format) const;

private:
  HostCompiler(std::unique_ptr<llvm::TargetMachine> machine, unsigned level);
  void adopt(llvm::Module &module) const;

  std::unique_ptr<llvm::TargetMachine> machine;
  unsigned level;
};

} // namespace mc2

#endif // MC2_COMPILER_ARTIFACT_HOSTCOMPILER_H
