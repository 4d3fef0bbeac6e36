#include "compiler/backends/common/Blocks.h"
#include "compiler/backends/cuda/Kernels.h"

namespace mc2::cuda {

void emit(CudaEmitter &b, kernel::BlockMatmulOp op) {
  Strided out = b.inspect(op.getOut());
  b.launchForEach("block_matmul", out.sizes[0], out.sizes[1] * blocks::columns,
                  [&](Index row, Index column) {
                    blocks::emitElement(b, op, row, column);
                  });
}

} // namespace mc2::cuda
