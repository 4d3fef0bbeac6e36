// The bundled ops, which do all of the operators' arithmetic.
#ifndef MC2_RUNTIME_COMPAT_OPERATORS_KERNELS_H
#define MC2_RUNTIME_COMPAT_OPERATORS_KERNELS_H

#include "runtime/compat/operators/Tensor.h"

namespace mc2::cann {

/// Throws the calling thread's latest failure in mc2/runtime.h.
void check(mc2_status status);

/// `tensors` are the op's arguments and results. Weights, which are the second
/// of them in a matmul, keep their strides.
void runKernel(const std::string &op, mc2_comm *comm,
               std::vector<Tensor> tensors);
/// The same for an op with one result, which it returns.
Tensor compute(const std::string &op, std::vector<Tensor> arguments,
               aclDataType type, Shape shape);

/// Between f32, f16 and bf16. A tensor that is left out stays so.
Tensor convert(const Tensor &x, aclDataType type);

/// The matrix in f32, with each block times its scale.
Tensor scaleBlocks(const Tensor &x, const Tensor &scales, int64_t rows,
                   int64_t columns);

struct Quantized {
  Tensor codes, scales;
};
/// Each run of `columns` elements in a row of the matrix gets one scale.
Quantized quantizeRuns(const Tensor &x, aclDataType type, int64_t columns);
Tensor quantizeColumns(const Tensor &x, const Tensor &scales);

/// The sum of the f32 along the first dimension.
Tensor sumParts(const Tensor &parts);

Tensor rmsNorm(const Tensor &x, const Tensor &gamma, double epsilon);

} // namespace mc2::cann

#endif // MC2_RUNTIME_COMPAT_OPERATORS_KERNELS_H
