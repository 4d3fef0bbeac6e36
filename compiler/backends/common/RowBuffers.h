// The memory of the ops in an `mc2k.rows`.
#ifndef MC2_COMPILER_BACKENDS_COMMON_ROWBUFFERS_H
#define MC2_COMPILER_BACKENDS_COMMON_ROWBUFFERS_H

#include "compiler/builder/KernelEmitter.h"
#include "dialects/mc2k/Ops.h"

namespace mc2 {

/// A local buffer is a part of each thread's scratch, with the stride 0 from
/// row to row.
class RowBuffers {
public:
  /// The local buffers come after the first `reserved` bytes of the scratch.
  RowBuffers(KernelEmitter &b, kernel::RowsOp op, int64_t reserved);

  Index getScratchBytes() const { return scratchBytes; }
  Index sizeOf(mlir::Value buffer, int64_t axis) const;
  Strided locate(mlir::Value buffer, Pointer scratch) const;

private:
  KernelEmitter &b;
  Index scratchBytes;
  /// Each has its layout, and its offset in the scratch.
  llvm::DenseMap<mlir::Value, std::pair<Strided, Index>> locals;
};

} // namespace mc2

#endif // MC2_COMPILER_BACKENDS_COMMON_ROWBUFFERS_H
