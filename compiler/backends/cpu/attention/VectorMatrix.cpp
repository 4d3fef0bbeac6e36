#include "compiler/backends/cpu/attention/VectorMatrix.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;

namespace mc2::cpu {

/// Shuffles are cheapest within 128 bits.
static constexpr int64_t quad = 4;

/// Four words of each of `count` rows, every fourth one from `first` on.
static Value loadQuads(CpuEmitter &b, const Rows &words, int64_t first,
                       int64_t count) {
  if (count == 1)
    return words[first].as(b.getI32Type()).load(quad);
  Value low = loadQuads(b, words, first, count / 2);
  Value high = loadQuads(b, words, first + count / 2 * quad, count / 2);
  return vector::ShuffleOp::create(b, low, high,
                                   llvm::to_vector(llvm::seq(count * quad)));
}

/// Vector i gets word i of each of a vector's worth of rows.
static Values loadTransposed(CpuEmitter &b, const Rows &rows) {
  int64_t lanes = b.lanes;
  Values vectors;
  for (int64_t row = 0; row < quad; ++row)
    vectors.push_back(loadQuads(b, rows, row, lanes / quad));
  for (int round = 0; round < 2; ++round) {
    Values next;
    for (int64_t each = 0; each < quad; ++each) {
      SmallVector<int64_t> mask;
      for (int64_t lane = 0; lane < lanes; ++lane)
        mask.push_back(lane % 2 * lanes + lane / quad * quad + each % 2 * 2 +
                       lane % quad / 2);
      next.push_back(vector::ShuffleOp::create(b, vectors[each / 2],
                                               vectors[each / 2 + 2], mask));
    }
    vectors = next;
  }
  return vectors;
}

void dotPanel(CpuEmitter &b, Pointer row, const Rows &matrix, Index depth,
              Pointer results) {
  int64_t lanes = b.lanes;
  Type type = matrix.first.getElementType();
  int64_t perWord = type.isF32() ? 1 : 2;
  Values zeros(b.tile.vectors, b.splat(lanes, b.getF32FloatAttr(0)));
  Values sums =
      b.fold(0, depth, quad * perWord, zeros, [&](Index first, Values running) {
        for (auto [group, sum] : llvm::enumerate(running)) {
          Pointer factor = row + first;
          for (Value vector : loadTransposed(
                   b, matrix.from(static_cast<int64_t>(group) * lanes, first)))
            for (int64_t half = 0; half < perWord;
                 ++half, factor = factor + 1) {
              Lanes words(b, vector);
              Lanes terms =
                  type.isF32()
                      ? words.asFloat()
                      : widen((words >> 16 * half).toUnsigned(16), type);
              sum = fma(Lanes(b, factor.load(1)).repeat(lanes), terms,
                        Lanes(b, sum))
                        .get();
            }
        }
        return running;
      });
  for (auto [group, sum] : llvm::enumerate(sums))
    (results + static_cast<int64_t>(group) * lanes).store(sum);
}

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
