#include "compiler/backends/cpu/CpuBackend.h"

#include "compiler/backends/cpu/Passes.h"
#include "compiler/backends/cpu/schedule/Schedules.h"

#include "mlir/Dialect/X86Vector/X86VectorDialect.h"

using namespace mlir;

namespace mc2::cpu {

#define GEN_PASS_REGISTRATION
#include "compiler/backends/cpu/Passes.h.inc"

namespace {

struct CpuBackend final : TargetBackend {
  void registerDialects(DialectRegistry &registry) const override {
    registry.insert<CpuDialect, x86vector::X86VectorDialect>();
  }
  void registerPasses() const override { registerCpuPasses(); }

  void buildSchedulePipeline(OpPassManager &passes,
                             const Target &target) const override {
    passes.addPass(createCpuSchedulePass({std::string(target.name)}));
  }
  void buildCodegenPipeline(OpPassManager &passes,
                            const Target &target) const override {
    passes.addPass(createCpuCodegenPass({std::string(target.name)}));
  }
  bool convertsF16(const Target &) const override { return true; }
};

} // namespace

const TargetBackend &getBackend() {
  static const TargetBackend &backend = *new CpuBackend;
  return backend;
}

} // namespace mc2::cpu
