#include "compiler/backends/common/Cache.h"
#include "compiler/backends/cuda/Kernels.h"
#include "dialects/mc2rt/Ops.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/IRMapping.h"

using namespace mlir;

namespace mc2::cuda {

static void copyElement(const Strided &source, const Strided &out, Index row,
                        Index column) {
  (out.rows()[row] + column).store((source.rows()[row] + column).load(1));
}

void emit(CudaEmitter &b, kernel::CopyOp op) {
  Strided source = b.inspect(op.getSource()), out = b.inspect(op.getOut());
  // A result that the caller leaves out is one row that repeats, and threads
  // would race for it.
  Index rows =
      b.select(out.strides[0] == 0, min(out.sizes[0], 1), out.sizes[0]);
  b.launchForEach("copy", rows, out.sizes[1], [&](Index row, Index column) {
    copyElement(source, out, row, column);
  });
}

/// A thread has one column of one head, so that tokens never race for a slot.
void emit(CudaEmitter &b, kernel::WriteCacheOp op) {
  Strided cache = b.inspect(op.getCache()), out = b.inspect(op.getOut());
  Index slots = b.select(isInPlace(b, op), 0, out.sizes[0] * out.sizes[2]);
  auto write = [&](Index group, Index column) {
    auto copy = [&](Pointer from, Pointer to) {
      (to + column).store((from + column).load(1));
    };
    Index size = out.sizes[2];
    b.loop(slots, [&](Index slot) {
      SmallVector<Index> place{slot / size, group, slot % size};
      copy(cache.at(place), out.at(place));
    });
    forEachNewRow(b, op, group, copy);
  };
  b.launchForEach("write_cache", out.sizes[1], out.sizes[3], write);
}

/// Returns the table of rows, if the loop is one that mc2-overlap makes to fill
/// a slot. Each of its iterations then writes a row of its own.
static Value findRowTable(scf::ForOp loop) {
  auto loads = loop.getOps<memref::LoadOp>();
  auto copies = loop.getOps<kernel::CopyOp>();
  if (!isa<rt::SendOp>(loop->getParentOp()) || loop.getNumResults() != 0 ||
      !llvm::hasSingleElement(loads) || !llvm::hasSingleElement(copies) ||
      llvm::count_if(loop.getOps(), std::not_fn([](Operation &op) {
                       return isMemoryEffectFree(&op);
                     })) != 2)
    return nullptr;
  auto row = (*copies.begin()).getOut().getDefiningOp<memref::SubViewOp>();
  Value table = (*loads.begin()).getMemRef();
  bool fillsRows =
      row && row.getType().getDimSize(0) == 1 &&
      row.getMixedOffsets().front() == OpFoldResult(loop.getInductionVar());
  return fillsRows && table.getDefiningOp<rt::TileOp>() ? table : nullptr;
}

static void launchLoop(CudaEmitter &b, scf::ForOp loop, Value table) {
  constexpr int64_t threads = 256;
  Strided rows = b.upload(table);
  Index first = b.index(loop.getLowerBound()), step = b.index(loop.getStep());
  Index count = ceilDiv(max(b.index(loop.getUpperBound()) - first, 0), step);
  b.launch({"copy_rows", count, threads, threads}, [&] {
    IRMapping own;
    own.map(loop.getInductionVar(), (first + b.block() * step).get(b));
    for (Operation &op : loop.getBody()->without_terminator()) {
      if (auto load = dyn_cast<memref::LoadOp>(op)) {
        Index position = b.index(own.lookupOrDefault(load.getIndices()[0]));
        own.map(load.getResult(), rows.at(position).loadIndex().get(b));
      } else if (auto copy = dyn_cast<kernel::CopyOp>(op)) {
        Strided source = b.inspect(own.lookupOrDefault(copy.getSource()));
        Strided out = b.inspect(own.lookupOrDefault(copy.getOut()));
        b.loop(b.thread(), out.sizes[1], threads,
               [&](Index column) { copyElement(source, out, 0, column); });
      } else {
        b.clone(op, own);
      }
    }
  });
}

void mergeRowCopies(ModuleOp module) {
  SymbolTable symbols(module);
  module.walk([&](scf::ForOp loop) {
    if (Value table = findRowTable(loop)) {
      CudaEmitter b(loop, symbols);
      launchLoop(b, loop, table);
      loop.erase();
    }
  });
}

} // namespace mc2::cuda
