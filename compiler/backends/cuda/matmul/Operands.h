// The host's part in getting a matmul's operands into aligned chunks.
#ifndef MC2_COMPILER_BACKENDS_CUDA_MATMUL_OPERANDS_H
#define MC2_COMPILER_BACKENDS_CUDA_MATMUL_OPERANDS_H

#include "compiler/backends/cuda/matmul/Problem.h"

namespace mc2::cuda {

class Operands {
public:
  using Use = llvm::function_ref<void(const Chunks &)>;

  explicit Operands(const Problem &problem);

  /// Runs `use` on x, or on an aligned copy.
  void withAlignedX(Use use) const;
  /// The same, but a line is a row of the problem, not one of `lhs`.
  void withGatheredX(Use use) const;
  /// Runs `use` on the weights, or on an aligned and dequantised copy.
  void withAlignedWeights(Use use) const;

  /// The problem's columns, packed if the caller has packed them.
  Chunks weights;
  mlir::Value areWeightsAligned;
  std::optional<Scales> scales;

private:
  mlir::Value isUsableInPlace(const Chunks &matrix) const;
  void withCopyOfX(bool gathers, Use use) const;

  const Problem &problem;
  CudaEmitter &b;
  /// In a line.
  Index chunks;
};

} // namespace mc2::cuda

#endif // MC2_COMPILER_BACKENDS_CUDA_MATMUL_OPERANDS_H
