#include "compiler/backends/common/Cache.h"

#include "compiler/backends/common/KernelCodegen.h"

using namespace mlir;

namespace mc2 {

Rows CacheRows::from(Index key) const {
  if (!blocks)
    return rows.from(key);
  Index block = (*blocks + key / blockSize).loadIndex();
  return rows.from(key % blockSize, block * blockStride);
}

Index CacheRows::countFrom(Index key) const {
  return blockSize - (blocks ? key % blockSize : key);
}

Index getCapacity(KernelEmitter &b, kernel::AttentionOp op) {
  return b.dim(op.getK(), 2) * (op.getTable() ? b.dim(op.getTable(), 1) : 1);
}

Value isInPlace(KernelEmitter &b, kernel::WriteCacheOp op) {
  return b.inspect(op.getCache()).first.toIndex() ==
         b.inspect(op.getOut()).first.toIndex();
}

void forEachNewRow(KernelEmitter &b, kernel::WriteCacheOp op, Index group,
                   function_ref<void(Pointer, Pointer)> copy) {
  Strided x = b.inspect(op.getX()), positions = b.inspect(op.getPositions());
  b.loop(x.sizes[0], [&](Index sequence) {
    CacheRows slots(b, op, b.inspect(op.getOut()), sequence, group);
    b.loop(x.sizes[2], [&](Index token) {
      copy(x.at({sequence, group, token}),
           slots[positions.at({sequence, token}).loadIndex()]);
    });
  });
}

void emitWriteCache(KernelEmitter &b, kernel::WriteCacheOp op) {
  Strided cache = b.inspect(op.getCache()), out = b.inspect(op.getOut());
  auto copy = [&](Pointer from, Pointer to) {
    copyElements(b, from, to, out.sizes[3]);
  };
  ArrayRef<Index> sizes = ArrayRef(out.sizes).take_front(3);
  b.loop(b.select(isInPlace(b, op), 0, sizes[0] * sizes[1] * sizes[2]),
         [&](Index row) {
           SmallVector<Index> place = delinearize(row, sizes);
           copy(cache.at(place), out.at(place));
         });
  b.loop(out.sizes[1], [&](Index group) { forEachNewRow(b, op, group, copy); });
}

} // namespace mc2
