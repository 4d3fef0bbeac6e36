// Where the keys and values of a sequence lie, with or without a block table.
#ifndef MC2_COMPILER_BACKENDS_COMMON_CACHE_H
#define MC2_COMPILER_BACKENDS_COMMON_CACHE_H

#include "compiler/builder/KernelEmitter.h"
#include "dialects/mc2k/Ops.h"

namespace mc2 {

/// The keys or the values of one head of one sequence.
class CacheRows {
public:
  template <typename Op>
  CacheRows(KernelEmitter &b, Op op, const Strided &cache, Index sequence,
            Index group)
      : rows{cache.at({op.getTable() ? 0 : sequence, group}), cache.strides[2]},
        blockSize(cache.sizes[2]), blockStride(cache.strides[0]) {
    if (op.getTable())
      blocks = b.inspect(op.getTable())
                   .at(b.inspect(op.getRequests()).at(sequence).loadIndex());
  }

  Pointer operator[](Index key) const { return from(key).first; }
  /// Returns the rows from `key` to the end of its block.
  Rows from(Index key) const;
  Index countFrom(Index key) const;

private:
  Rows rows;
  Index blockSize, blockStride;
  /// The request's row of the table.
  std::optional<Pointer> blocks;
};

/// Returns how many keys a sequence has room for.
Index getCapacity(KernelEmitter &b, kernel::AttentionOp op);

/// A result that lies elsewhere than the cache needs a copy of it.
mlir::Value isInPlace(KernelEmitter &b, kernel::WriteCacheOp op);
/// Calls `copy` on the source and the destination of each token's row for one
/// head. A later token comes later, and so wins a slot that two have.
void forEachNewRow(KernelEmitter &b, kernel::WriteCacheOp op, Index group,
                   llvm::function_ref<void(Pointer, Pointer)> copy);
/// For code that runs on the host.
void emitWriteCache(KernelEmitter &b, kernel::WriteCacheOp op);

} // namespace mc2

#endif // MC2_COMPILER_BACKENDS_COMMON_CACHE_H
