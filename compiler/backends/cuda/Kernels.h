// The code for each kernel op.
#ifndef MC2_COMPILER_BACKENDS_CUDA_KERNELS_H
#define MC2_COMPILER_BACKENDS_CUDA_KERNELS_H

#include "compiler/backends/cuda/CudaEmitter.h"
#include "compiler/backends/cuda/schedule/Schedules.h"

namespace mc2::cuda {

void emit(CudaEmitter &b, kernel::MatmulOp op, MatmulScheduleAttr schedule);
void emit(CudaEmitter &b, kernel::MatmulOp op,
          TensorMatmulScheduleAttr schedule);
void emit(CudaEmitter &b, kernel::RowsOp op, RowsScheduleAttr schedule);
void emit(CudaEmitter &b, kernel::AttentionOp op,
          AttentionScheduleAttr schedule);
void emit(CudaEmitter &b, kernel::JoinOp op);
void emit(CudaEmitter &b, kernel::DequantizeOp op);
void emit(CudaEmitter &b, kernel::BlockMatmulOp op);
void emit(CudaEmitter &b, kernel::SampleOp op);
void emit(CudaEmitter &b, kernel::CopyOp op);
void emit(CudaEmitter &b, kernel::WriteCacheOp op);

/// Turns each loop that copies listed rows into a slot into one launch.
void mergeRowCopies(mlir::ModuleOp module);

} // namespace mc2::cuda

#endif // MC2_COMPILER_BACKENDS_CUDA_KERNELS_H
