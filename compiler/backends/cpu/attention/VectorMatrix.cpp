#include "compiler/backends/cpu/attention/VectorMatrix.h"

using namespace mlir;

namespace mc2::cpu {

void addScaledRows(CpuEmitter &b, Pointer row, const Rows &matrix, Index count,
                   Index columns, Pointer sums) {
  auto addColumns = [&](Index column, int64_t width) {
    Values sum =
        b.fold(0, count, 1, (sums + column).load(width),
               [&](Index each, const Values &earlier) {
                 Lanes factor = Lanes(b, (row + each).load(1)).repeat(width);
                 return Values{fma(factor,
                                   loadWidened(b, matrix[each] + column, width),
                                   Lanes(b, earlier.front()))
                                   .get()};
               });
    (sums + column).store(sum.front());
  };
  // Enough chains to hide their latency.
  constexpr int64_t wide = 64;
  Index whole = columns - columns % wide;
  b.loop(0, whole, wide, [&](Index column) { addColumns(column, wide); });
  b.forEachVector(columns - whole, [&](Index offset, int64_t width) {
    addColumns(whole + offset, width);
  });
}

} // namespace mc2::cpu
