#include "compiler/backends/cpu/matmul/Finish.h"

#include "compiler/backends/common/Regions.h"
#include "compiler/builder/Matrices.h"

using namespace mlir;

namespace mc2::cpu {

Finish Finish::of(CpuEmitter &b, Region &region, ValueRange extras,
                  ValueRange outs) {
  Finish finish{&region, {}, {}};
  for (Value out : outs)
    finish.outs.push_back(b.inspect(out).rows());
  for (Value extra : extras)
    finish.extras.push_back({b.inspect(extra).rows(), !isColumn(extra)});
  return finish;
}

void Finish::emit(CpuEmitter &b, Pointer sums, Index row, Index column,
                  Index columns) const {
  SmallVector<Line> operands{Line::contiguous(sums)};
  for (const auto &[rows, hasColumns] : extras)
    operands.push_back(hasColumns ? Line::contiguous(rows[row] + column)
                                  : Line::uniform(rows[row]));
  SmallVector<Pointer> firsts = llvm::map_to_vector(
      outs, [&](const Rows &out) { return out[row] + column; });
  b.forEachVector(columns, [&](Index position, int64_t lanes) {
    Values arguments = llvm::map_to_vector(operands, [&](const Line &operand) {
      return operand.load(b, position, lanes);
    });
    Values results = applyRegion(b, *region, arguments, {.lanes = lanes});
    for (auto [first, result] : llvm::zip_equal(firsts, results))
      (first + position).store(result);
  });
}

} // namespace mc2::cpu
