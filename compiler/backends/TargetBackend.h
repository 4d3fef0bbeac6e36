// The seam between the kernels, which know no target, and code for one.
#ifndef MC2_COMPILER_BACKENDS_TARGETBACKEND_H
#define MC2_COMPILER_BACKENDS_TARGETBACKEND_H

#include "abi/Targets.h"

#include "mlir/Pass/PassManager.h"

namespace mc2 {

/// A back end serves the rows of abi/Targets.h that name it.
class TargetBackend {
public:
  virtual ~TargetBackend() = default;

  /// Adds the dialect of its schedules, and those that its code uses.
  virtual void registerDialects(mlir::DialectRegistry &) const {}
  /// Makes its passes known to mc2-opt.
  virtual void registerPasses() const = 0;

  /// Adds the passes that give a schedule to each kernel op that lacks one.
  virtual void buildSchedulePipeline(mlir::OpPassManager &,
                                     const Target &) const {}
  /// Adds the passes that replace the kernel ops by loops. Those may still hold
  /// `mc2.math` and `mc2.round`.
  virtual void buildCodegenPipeline(mlir::OpPassManager &passes,
                                    const Target &target) const = 0;
  /// Whether mc2-exact-arithmetic may use the target's conversions of f16.
  virtual bool convertsF16(const Target &target) const = 0;

  /// Adds the passes that make the artefact of those loops: a module in the
  /// LLVM dialect that has the kernel ABI. By default all of it runs on the
  /// host.
  virtual void buildLoweringPipeline(mlir::OpPassManager &passes,
                                     const Target &) const;
};

/// Adds the passes that lower code for the host to the LLVM dialect.
void buildHostLowering(mlir::OpPassManager &passes);

} // namespace mc2

#endif // MC2_COMPILER_BACKENDS_TARGETBACKEND_H
