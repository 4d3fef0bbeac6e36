#include "compiler/backends/cpu/rows/Transposition.h"

#include "compiler/backends/common/Regions.h"
#include "compiler/backends/cpu/Shuffles.h"
#include "dialects/mc2/ScalarOps.h"

using namespace mlir;

namespace mc2::cpu {

/// A block's rows are a few cache lines long, on both sides.
static constexpr int64_t blockSide = 64;

MapOp findTransposition(kernel::RowsOp rows) {
  Block &body = *rows.getBody();
  auto map = dyn_cast<MapOp>(body.front());
  if (!map || !llvm::hasSingleElement(body) || body.getNumArguments() != 0 ||
      map.getInputs().size() != 1 || map->getNumOperands() != 2 ||
      map.getLoops() < 2 || !isPlainArithmetic(map.getRegion()))
    return nullptr;
  auto order = llvm::to_vector(llvm::seq(map.getLoops()));
  std::swap(order.back(), order[order.size() - 2]);
  bool hasRows = llvm::all_of(map->getOperandTypes(), [](Type type) {
    return cast<MemRefType>(type).isLastDimUnitStride();
  });
  bool swaps =
      map.getMap(0) == AffineMap::getPermutationMap(order, map.getContext());
  return hasRows && swaps ? map : nullptr;
}

void emitTransposition(CpuEmitter &b, MapOp map) {
  Strided in = b.inspect(map.getInputs()[0]), out = b.inspect(map.getOuts()[0]);
  size_t leading = out.sizes.size() - 2;
  Index rows = out.sizes[leading], columns = out.sizes.back();
  SmallVector<Index> blocks(out.sizes.begin(), out.sizes.end() - 2);
  blocks.append({ceilDiv(rows, blockSide), ceilDiv(columns, blockSide)});
  Index count = b.index(Index(1).get(b));
  for (Index size : blocks)
    count = count * size;

  b.parallel(
      count, 4 * blockSide * blockSide / b.lanes, [&](Index task, Index) {
        SmallVector<Index> place = delinearize(task, blocks);
        ArrayRef<Index> outer = ArrayRef(place).take_front(leading);
        Rows from{in.at(outer), in.strides[leading]};
        Rows to{out.at(outer), out.strides[leading]};
        auto emitSquare = [&](Index row, Index column, int64_t side) {
          Values square;
          for (int64_t line = 0; line < side; ++line)
            square.push_back(applyRegion(
                b, map.getRegion(),
                Line::contiguous(from[column + line]).load(b, row, side)));
          square = transpose(b, square);
          for (int64_t line = 0; line < side; ++line)
            Line::contiguous(to[row + line]).store(b, column, square[line]);
        };
        Index top = place[leading] * blockSide, left = place.back() * blockSide;
        Index bottom = min(top + blockSide, rows);
        Index right = min(left + blockSide, columns);
        Index wholeRows = bottom - bottom % b.lanes;
        Index wholeColumns = right - right % b.lanes;
        b.loop(left, wholeColumns, b.lanes, [&](Index column) {
          b.loop(top, wholeRows, b.lanes,
                 [&](Index row) { emitSquare(row, column, b.lanes); });
        });
        b.loop(top, bottom, 1, [&](Index row) {
          b.loop(b.select(row < wholeRows, wholeColumns, left), right, 1,
                 [&](Index column) { emitSquare(row, column, 1); });
        });
      });
}

} // namespace mc2::cpu
