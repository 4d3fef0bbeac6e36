#include "compiler/backends/cpu/matmul/InPlace.h"

#include "compiler/backends/common/Regions.h"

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

/// Returns the f32 of the first or the second element in each word.
static Lanes widenPart(const Lanes &words, int64_t half, Type type) {
  if (type.isF32())
    return words.asFloat();
  if (type.isBF16())
    return (half == 0 ? words << 16 : words & 0xFFFF0000).asFloat();
  return widen((words >> 16 * half).toUnsigned(16), type);
}

/// Runs `body` on the terms of so many whole quads of words.
static Values foldQuads(CpuEmitter &b, const InPlace &panel, Index quads,
                        const Values &tile, InPlace::Body body) {
  Type type = panel.lines.first.getElementType();
  int64_t perWord = 4 / panel.lines.first.getElementBytes();
  int64_t perQuad = quad * perWord, perLine = cacheLineBytes / (4 * quad);
  // A quad takes a quarter of a line from each column, so each quad prefetches
  // a line for every fourth one.
  Value sweeps = panel.sweeps == 1;
  Index stride = panel.lines.stride;
  Index spacing = b.select(sweeps, stride * perLine, stride);
  Index turn = b.select(sweeps, 0, stride * (b.lanes / perLine));
  Index advance = b.select(sweeps, perQuad * perLine, perQuad);
  auto addQuad = [&](Index number, int64_t vector, Values &sums) {
    Pointer due = panel.lines[vector * b.lanes] +
                  (panel.ahead + number * advance + number % perLine * turn);
    for (int64_t line = 0; line < b.lanes / perLine; ++line)
      (due + spacing * line).prefetch();
    Rows columns = panel.lines.from(vector * b.lanes, number * perQuad);
    Values words = loadTransposed(b, columns);
    for (int64_t term = 0; term < perQuad; ++term)
      body(number * perQuad + term, vector,
           widenPart({b, words[term / perWord]}, term % perWord, type).get(),
           sums);
  };
  // Columns a power of two apart would push each other out of the cache, so the
  // odd vectors run one cache line behind the even ones. That costs a sixth in
  // 16 bits, so columns that are spread over the cache's sets are spared it.
  constexpr int64_t firstLevelBytes = 32 << 10;
  int64_t crowdingStride = firstLevelBytes / (b.tile.vectors * b.lanes) /
                           panel.lines.first.getElementBytes();
  Index lag = b.select(stride % crowdingStride == 0, min(quads, perLine), 0);
  auto run = [&](Index begin, Index end, const Values &start, bool hasEven,
                 bool hasOdd) {
    return b.fold(begin, end, 1, start, [&](Index number, Values sums) {
      for (int64_t vector = 0; vector < b.tile.vectors; ++vector)
        if (vector % 2 ? hasOdd : hasEven)
          addQuad(vector % 2 ? number - lag : number, vector, sums);
      return sums;
    });
  };
  Values sums = run(0, lag, tile, /*hasEven=*/true, /*hasOdd=*/false);
  sums = run(lag, quads, sums, /*hasEven=*/true, /*hasOdd=*/true);
  return run(quads, quads + lag, sums, /*hasEven=*/false, /*hasOdd=*/true);
}

InPlace InPlace::ofColumns(CpuEmitter &b, const Rows &columns, Index begin,
                           Index distance) {
  // What is prefetched must fit in the cache beside what is read.
  constexpr int64_t mostBytes = 96 << 10, bytesAhead = 512;
  int64_t bytes = columns.first.getElementBytes();
  Value fits = columns.stride * distance * bytes <= mostBytes;
  // A sweep moves on by four elements for each term.
  Index swept = columns.stride * distance + begin * 3;
  return {columns.from(0, begin), /*hasColumns=*/true,
          b.select(fits, swept, bytesAhead / bytes), b.select(fits, 1, 0)};
}

Values InPlace::fold(CpuEmitter &b, Index terms, const Values &tile,
                     Body body) const {
  Type type = lines.first.getElementType();
  int64_t bytes = lines.first.getElementBytes(), perQuad = 4 * quad / bytes;
  Index done = hasColumns ? terms - terms % perQuad : 0;
  Values sums =
      hasColumns ? foldQuads(b, *this, done / perQuad, tile, body) : tile;
  return b.fold(done, terms, 1, sums, [&](Index term, Values running) {
    for (int64_t vector = 0; vector < b.tile.vectors; ++vector) {
      int64_t column = vector * b.lanes;
      if (!hasColumns && column * bytes % cacheLineBytes == 0)
        (lines[term] + (ahead + column)).prefetch();
      Line line = hasColumns ? Line::strided(lines[column] + term, lines.stride)
                             : Line::contiguous(lines[term] + column);
      body(term, vector, widen({b, line.load(b, 0, b.lanes)}, type).get(),
           running);
    }
    return running;
  });
}

} // namespace mc2::cpu
