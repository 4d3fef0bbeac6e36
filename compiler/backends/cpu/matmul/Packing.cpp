#include "compiler/backends/cpu/matmul/Packing.h"

#include "compiler/backends/common/Regions.h"
#include "compiler/backends/cpu/Shuffles.h"
#include "compiler/backends/cpu/matmul/Bf16Dot.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;

namespace mc2::cpu {

//===----------------------------------------------------------------------===//
// Weights
//===----------------------------------------------------------------------===//

/// Swaps the 16-bit halves of each word.
static Value swapPairs(CpuEmitter &b, Value halves) {
  SmallVector<int64_t> mask(
      cast<VectorType>(halves.getType()).getNumElements());
  for (auto [lane, source] : llvm::enumerate(mask))
    source = static_cast<int64_t>(lane ^ 1);
  return vector::ShuffleOp::create(b, halves, halves, mask);
}

/// A weight as it is packed.
static Value encode(CpuEmitter &b, const PanelLayout &layout, Value weights) {
  return layout.hasQuads() ? (Lanes(b, weights) ^ -128).get() : weights;
}

static Value loadAndPrefetch(Pointer from, int64_t count, Index ahead) {
  int64_t perLine = cacheLineBytes / from.getElementBytes();
  for (int64_t offset = 0; offset < count; offset += perLine)
    (from + ahead + offset).prefetch();
  return from.load(count);
}

/// Packs whole row groups of a full panel whose rows are contiguous. Returns
/// how many rows that is.
static Index packByRows(CpuEmitter &b, const PanelLayout &layout,
                        const Weights &source, Index ahead, Pointer packed) {
  Index rows = source.rows - source.rows % layout.rowGroup;
  b.loop(0, rows, layout.rowGroup, [&](Index row) {
    auto load = [&](int64_t line) {
      return loadAndPrefetch(source.first + (row + line) * source.rowStride,
                             layout.columns, ahead);
    };
    auto zip = [&](Value first, Value second) {
      return interleave(b, first, second, 0, Lanes(b, first).size());
    };
    Values lines = llvm::map_to_vector(llvm::seq(layout.rowGroup), load);
    Value group = lines.front();
    if (layout.isPaired())
      group = zip(lines[1], lines[0]);
    if (layout.hasQuads()) {
      Value even = zip(lines[0], lines[2]);
      group = zip(even, zip(lines[1], lines[3]));
    }
    (packed + row * layout.columns).store(encode(b, layout, group));
  });
  return rows;
}

/// The same for contiguous columns, as PyTorch's linear layers have them.
static Index packByColumns(CpuEmitter &b, const PanelLayout &layout,
                           const Weights &source, Index ahead, Pointer packed) {
  int64_t side = b.lanes, depth = side * layout.rowGroup;
  Index rows = source.rows - source.rows % depth;
  b.loop(0, layout.columns, side, [&](Index column) {
    b.loop(0, rows, depth, [&](Index row) {
      Values square;
      for (int64_t line = 0; line < side; ++line) {
        Value run = loadAndPrefetch(
            source.first + (column + line) * source.columnStride + row, depth,
            ahead);
        run = layout.isPaired() ? swapPairs(b, run) : encode(b, layout, run);
        square.push_back(layout.rowGroup > 1 ? bitcast(b, run, b.getI32Type())
                                             : run);
      }
      Pointer corner = packed + row * layout.columns + column * layout.rowGroup;
      for (auto [line, vector] : llvm::enumerate(transpose(b, square)))
        (corner + static_cast<int64_t>(line) * layout.rowGroup * layout.columns)
            .store(vector);
    });
  });
  return rows;
}

/// Packs the rows from `begin` on, with any strides and any number of columns.
static void packByElements(CpuEmitter &b, const PanelLayout &layout,
                           const Weights &source, Index begin, Pointer packed) {
  Type bits = b.getIntegerType(8 * layout.getElementBytes());
  b.loop(begin, roundUp(source.rows, layout.rowGroup), 1, [&](Index row) {
    (packed + row * layout.columns)
        .store(b.splat(layout.columns, b.getZeroAttr(bits)));
  });
  b.loop(begin, source.rows, 1, [&](Index row) {
    Index inGroup = row % layout.rowGroup;
    Pointer from = source.first + row * source.rowStride;
    Pointer to = packed + (row - inGroup) * layout.columns +
                 (layout.isPaired() ? 1 - inGroup : inGroup);
    b.loop(source.columns, [&](Index column) {
      Value element = (from + column * source.columnStride).load(1);
      (to + column * layout.rowGroup).store(encode(b, layout, element));
    });
  });
}

static void emitPackPanel(CpuEmitter &b, const PanelLayout &layout,
                          const Weights &source, Index ahead, Pointer panel) {
  Pointer packed = layout.getRows(panel);
  Value isFull = source.columns == layout.columns;
  Values done = b.choose(
      b.both(isFull, source.columnStride == 1),
      [&] {
        return Values{packByRows(b, layout, source, ahead, packed).get(b)};
      },
      [&] {
        return b.choose(
            b.both(isFull, source.rowStride == 1),
            [&] {
              return Values{
                  packByColumns(b, layout, source, ahead, packed).get(b)};
            },
            [&] { return Values{Index(0).get(b)}; });
      });
  packByElements(b, layout, source, b.index(done.front()), packed);
  if (!layout.isPaired())
    return;

  ExponentFloor floor(b);
  Index elements = roundUp(source.rows, layout.rowGroup) * layout.columns;
  Values state = b.fold(0, elements, floor.getLanes(), floor.start(),
                        [&](Index position, const Values &seen) {
                          return floor.update(
                              seen, (packed + position).load(floor.getLanes()));
                        });
  panel.storeIndex(floor.finish(state));
}

void packPanel(CpuEmitter &b, const PanelLayout &layout, const Weights &weights,
               Index begin, Index end, Index column, Pointer panel,
               Index ahead) {
  Values operands{panel.get(),
                  (weights.first + begin * weights.rowStride +
                   column * weights.columnStride)
                      .get(),
                  (end - begin).get(b),
                  min(weights.columns - column, layout.columns).get(b),
                  weights.rowStride.get(b),
                  weights.columnStride.get(b),
                  ahead.get(b)};
  b.callOutlined({.name = "pack_panel"}, operands, [&](ValueRange given) {
    Strided source{b.pointer(given[1], layout.element),
                   {b.index(given[2]), b.index(given[3])},
                   {b.index(given[4]), b.index(given[5])}};
    emitPackPanel(b, layout, Weights(source, /*transposed=*/false),
                  b.index(given[6]), b.pointer(given[0], b.getI8Type()));
    return Values();
  });
}

Value loadPacked(CpuEmitter &b, const PanelLayout &layout, Pointer rows,
                 Index row, int64_t column) {
  int64_t lanes = b.lanes;
  if (!layout.isPaired())
    return loadWidened(b, rows + row * layout.columns + column, lanes).get();
  // An even row is in the high half of its words already. Loading one element
  // early puts an odd row there.
  Index isOdd = row % 2;
  Pointer words = rows + ((row - isOdd) * layout.columns - isOdd) + 2 * column;
  Lanes bits(b, bitcast(b, words.load(2 * lanes), b.getI32Type()));
  return (bits & 0xFFFF0000).asFloat().get();
}

void widenPanel(CpuEmitter &b, const PanelLayout &layout, Pointer rows,
                Index begin, Index end, Pointer widened) {
  b.loop(begin, end, 1, [&](Index row) {
    Pointer to = widened.as(b.getF32Type()) + (row - begin) * layout.columns;
    for (int64_t column = 0; column < layout.columns; column += b.lanes)
      (to + column).store(loadPacked(b, layout, rows, row, column));
  });
}

void packWeights(CpuEmitter &b, const PanelLayout &layout, const Strided &stack,
                 bool transposed, Pointer packed) {
  Index matrices = stack.sizes.size() == 3 ? stack.sizes.front() : 1;
  Weights shape = Weights::of(stack, 0, transposed);
  Index panels = ceilDiv(shape.columns, layout.columns);
  b.parallel(
      matrices * panels, shape.rows * b.tile.vectors, [&](Index panel, Index) {
        packPanel(b, layout, Weights::of(stack, panel / panels, transposed), 0,
                  shape.rows, panel % panels * layout.columns,
                  packed + panel * layout.getBytes(shape.rows));
      });
}

//===----------------------------------------------------------------------===//
// The left operand
//===----------------------------------------------------------------------===//

void packWidened(CpuEmitter &b, const LhsRows &lhs, Index begin, Index end,
                 Pointer packed) {
  b.loop(lhs.count, [&](Index row) {
    Pointer from = lhs[row] + begin;
    Pointer to = packed.as(b.getF32Type()) + row * widenedPitch;
    b.forEachVector(end - begin, [&](Index term, int64_t lanes) {
      (to + term).store(loadWidened(b, from + term, lanes).get());
    });
  });
}

Index packPaired(CpuEmitter &b, const LhsRows &lhs, Index begin, Index end,
                 Pointer packed) {
  ExponentFloor floor(b);
  int64_t lanes = floor.getLanes();
  Index first = begin - begin % 2;
  Type i16 = b.getI16Type();
  auto positions = VectorType::get(lanes, i16);
  auto laneNumbers =
      llvm::to_vector(llvm::seq<int16_t>(0, static_cast<int16_t>(lanes)));
  Value lane = arith::ConstantOp::create(
      b, DenseElementsAttr::get(positions, ArrayRef(laneNumbers)));
  auto compareLanes = [&](arith::CmpIPredicate predicate,
                          Index limit) -> Value {
    Value narrow = arith::IndexCastOp::create(b, i16, limit.get(b));
    return arith::CmpIOp::create(
        b, predicate, lane, vector::BroadcastOp::create(b, positions, narrow));
  };

  return floor.finish(b.fold(
      0, lhs.count, 1, floor.start(), [&](Index row, const Values &earlier) {
        Pointer from = lhs[row];
        Pointer to = packed.as(i16) + (row * (2 * pairedPitch) - first);
        return b.fold(
            first, end, lanes, earlier, [&](Index term, const Values &seen) {
              // The neighbouring step's half of a pair becomes zero. As the
              // weights are finite and no sum is -0, its product changes
              // nothing.
              Value hasBegun =
                  compareLanes(arith::CmpIPredicate::sge, begin - term);
              Value mask =
                  b.both(hasBegun,
                         compareLanes(arith::CmpIPredicate::slt, end - term));
              Value terms = (from + term).loadMasked(mask);
              (to + term).store(swapPairs(b, terms));
              return floor.update(seen, terms);
            });
      }));
}

} // namespace mc2::cpu
