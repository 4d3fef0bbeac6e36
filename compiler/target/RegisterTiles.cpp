#include "compiler/target/RegisterTiles.h"

#include "compiler/target/Elementwise.h"
#include "compiler/target/Int8.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/Dialect/X86Vector/X86VectorDialect.h"

using namespace mlir;

namespace mc2 {

static constexpr int64_t cacheLineBytes = 64;

namespace {

/// Emits the body of a sweep's function.
class SweepBody {
public:
  SweepBody(CpuEmitter &b, const Arithmetic &arithmetic,
            Instruction instruction, const Sweep &sweep)
      : b(b), target(b.getTarget()), arithmetic(arithmetic),
        layout(arithmetic.layout), instruction(instruction),
        usesDot(instruction == Instruction::Bf16Dot), sweep(sweep),
        turns(usesDot ? ceilDiv(sweep.end, 2) : sweep.end - sweep.begin) {}

  void emit();

private:
  /// The weights of the next step are fetched during this one, evenly over all
  /// tiles, so that memory never idles.
  struct Lookahead {
    Pointer first;
    Index bytesPerTurn;
  };

  void emitTileOfHeight(Index height, int64_t atMost, Index row,
                        const Lookahead &lookahead);
  void emitTile(int64_t height, Index row, const Lookahead &lookahead);
  Values emitTerms(Pointer lhs, const Values &tile, const Lookahead &lookahead);
  Values emitTurn(Pointer terms, const Values &weights, Values tile);
  Value loadWeights(Index turn, int64_t vector);
  Value broadcast(Pointer word);
  Values loadTile(int64_t height, const Rows &rows);
  void forEachAccumulator(int64_t height, const Rows &rows,
                          function_ref<void(Pointer)> visit);
  Value addTerms(Value sum, Value weights, Value terms);
  int64_t getLhsPitch() const {
    return usesDot ? pairedPitch : layout.hasQuads() ? quadPitch : widenedPitch;
  }
  int64_t getBytesPerTurn() const {
    return layout.columns * layout.getElementBytes() *
           (usesDot || layout.hasQuads() ? layout.rowGroup : 1);
  }

  CpuEmitter &b;
  const CpuTarget &target;
  const Arithmetic &arithmetic;
  const PanelLayout &layout;
  Instruction instruction;
  bool usesDot;
  const Sweep &sweep;
  Index turns;
};

} // namespace

void SweepBody::forEachAccumulator(int64_t height, const Rows &rows,
                                   function_ref<void(Pointer)> visit) {
  Pointer row = rows.first;
  for (int64_t line = 0; line < height; ++line, row = row + rows.stride)
    for (int64_t vector = 0; vector < target.tileVectors; ++vector)
      visit(row + vector * target.lanes);
}

Values SweepBody::loadTile(int64_t height, const Rows &rows) {
  Values tile;
  forEachAccumulator(
      height, rows, [&](Pointer at) { tile.push_back(at.load(target.lanes)); });
  return tile;
}

Value SweepBody::broadcast(Pointer word) {
  return Lanes(b, word.load(1)).repeat(target.lanes).get();
}

Value SweepBody::loadWeights(Index turn, int64_t vector) {
  int64_t column = vector * target.lanes;
  if (layout.hasQuads())
    return (sweep.rhs.as(b.getI32Type()) + turn * layout.columns + column)
        .load(target.lanes);
  if (!layout.isPaired())
    return loadWidened(b, sweep.rhs + turn * layout.columns + column,
                       target.lanes)
        .get();
  if (usesDot)
    return bitcast(b,
                   (sweep.rhs + turn * (2 * layout.columns) + 2 * column)
                       .load(2 * target.lanes),
                   layout.element);
  // An even row is in the high half of its words already. Loading one element
  // early puts an odd row there.
  Index row = turn + sweep.begin, isOdd = row % 2;
  Pointer words =
      sweep.rhs + ((row - isOdd) * layout.columns - isOdd) + 2 * column;
  Lanes bits(b, bitcast(b, words.load(2 * target.lanes), b.getI32Type()));
  return (bits & 0xFFFF0000).asFloat().get();
}

Value SweepBody::addTerms(Value sum, Value weights, Value terms) {
  switch (instruction) {
  case Instruction::Step:
    return applyRegion(b, *arithmetic.step, {terms, weights, sum});
  case Instruction::Bf16Dot:
    return x86vector::DotBF16Op::create(b, sum.getType(), sum, weights, terms);
  case Instruction::Int8:
    return addQuads(b, sum, weights, terms);
  case Instruction::Int8Dot:
    return addQuadsByDot(b, sum, weights, terms);
  }
  llvm_unreachable("unknown instruction");
}

Values SweepBody::emitTurn(Pointer terms, const Values &weights, Values tile) {
  for (int64_t line = 0; line < std::ssize(tile) / target.tileVectors; ++line) {
    Value term = broadcast(terms + line * getLhsPitch());
    if (usesDot)
      term = bitcast(b, term, layout.element);
    for (int64_t vector = 0; vector < target.tileVectors; ++vector) {
      Value &sum = tile[line * target.tileVectors + vector];
      sum = addTerms(sum, weights[vector], term);
    }
  }
  return tile;
}

Values SweepBody::emitTerms(Pointer lhs, const Values &tile,
                            const Lookahead &lookahead) {
  if (sweep.codes)
    return sweep.codes->fold(
        b, turns, tile, [&](Index turn, const Values &weights, Values sums) {
          return emitTurn(lhs + turn, weights, std::move(sums));
        });
  int64_t prefetches =
      llvm::divideCeilSigned(getBytesPerTurn(), cacheLineBytes);
  Index spacing = lookahead.bytesPerTurn / prefetches;
  return b.fold(0, turns, 1, tile, [&](Index turn, const Values &sums) {
    Pointer ahead = lookahead.first + turn * lookahead.bytesPerTurn;
    for (int64_t line = 0; line < prefetches; ++line)
      (ahead + spacing * line).prefetch();
    Values weights;
    for (int64_t vector = 0; vector < target.tileVectors; ++vector)
      weights.push_back(loadWeights(turn, vector));
    return emitTurn(lhs + turn, weights, sums);
  });
}

void SweepBody::emitTile(int64_t height, Index row,
                         const Lookahead &lookahead) {
  Values tile = b.choose(
      sweep.start.first.isNull(),
      [&] {
        return Values(height * target.tileVectors,
                      b.splat(target.lanes, arithmetic.init));
      },
      [&] { return loadTile(height, sweep.start.from(row)); });

  Pointer lhs = sweep.lhs + row * getLhsPitch();
  tile = emitTerms(lhs, tile, lookahead);
  for (int64_t index = 0; layout.hasQuads() && index < std::ssize(tile);
       ++index) {
    Pointer words = lhs + index / target.tileVectors * getLhsPitch();
    tile[index] = arith::AddIOp::create(b, tile[index],
                                        broadcast(words + correctionWord));
  }

  Pointer stack = sweep.stack + row * layout.columns;
  tile = b.fold(0, sweep.merges, 1, tile, [&](Index merge, Values sums) {
    Pointer level = stack + (sweep.merges - 1 - merge) * sweep.levelStride;
    Value *right = sums.begin();
    forEachAccumulator(height, {level, layout.columns}, [&](Pointer left) {
      *right = applyRegion(b, *arithmetic.combine,
                           {left.load(target.lanes), *right});
      ++right;
    });
    return sums;
  });

  const Value *sum = tile.begin();
  forEachAccumulator(height, sweep.result.from(row),
                     [&](Pointer at) { at.store(*sum++); });
}

void SweepBody::emitTileOfHeight(Index height, int64_t atMost, Index row,
                                 const Lookahead &lookahead) {
  if (atMost == 1) {
    emitTile(1, row, lookahead);
    return;
  }
  b.when(
      height == atMost, [&] { emitTile(atMost, row, lookahead); },
      [&] { emitTileOfHeight(height, atMost - 1, row, lookahead); });
}

void SweepBody::emit() {
  // Even heights: 8 rows are faster as 4 + 4 than as 6 + 2.
  int64_t tileRows = sweep.codes ? mostRowsOnCodes : target.tileRows;
  // It needs two registers for each vector of operands.
  if (instruction == Instruction::Int8)
    tileRows = std::min<int64_t>(tileRows, 4);
  Index tiles = ceilDiv(sweep.rows, tileRows);
  Index shortHeight = sweep.rows / tiles, tallTiles = sweep.rows % tiles;
  Pointer next = sweep.rhs.as(b.getI8Type()) + turns * getBytesPerTurn();
  Index bytesPerTurn = ceilDiv(getBytesPerTurn(), tiles);
  b.loop(tiles, [&](Index tile) {
    Index height = b.select(tile < tallTiles, shortHeight + 1, shortHeight);
    Index row = tile * shortHeight + min(tile, tallTiles);
    Lookahead lookahead{next + tile * turns * bytesPerTurn, bytesPerTurn};
    emitTileOfHeight(height, tileRows, row, lookahead);
  });
}

void emitSweep(CpuEmitter &b, const Arithmetic &arithmetic,
               Instruction instruction, const Sweep &sweep) {
  CpuEmitter::Function function{.name = "sweep"};
  if (instruction == Instruction::Bf16Dot)
    function = {"sweep_dot", b.getTarget().bf16DotFeatures};
  if (instruction == Instruction::Int8Dot)
    function = {"sweep_dot", b.getTarget().int8DotFeatures};
  Values operands{sweep.rows.get(b),         sweep.lhs.get(),
                  sweep.rhs.get(),           sweep.begin.get(b),
                  sweep.end.get(b),          sweep.start.first.get(),
                  sweep.start.stride.get(b), sweep.stack.get(),
                  sweep.levelStride.get(b),  sweep.merges.get(b),
                  sweep.result.first.get(),  sweep.result.stride.get(b)};
  if (sweep.codes)
    operands.append(sweep.codes->toValues(b));
  b.callOutlined(function, operands, [&](ValueRange given) {
    auto next = given.begin();
    auto index = [&] { return b.index(*next++); };
    auto words = [&] { return b.pointer(*next++, arithmetic.init.getType()); };
    Sweep inner{.rows = index(),
                .lhs = words(),
                .rhs = b.pointer(*next++, arithmetic.layout.element),
                .begin = index(),
                .end = index(),
                .start = {words(), index()},
                .stack = words(),
                .levelStride = index(),
                .merges = index(),
                .result = {words(), index()}};
    if (sweep.codes)
      inner.codes =
          sweep.codes->withValues(b, given.drop_front(next - given.begin()));
    SweepBody(b, arithmetic, instruction, inner).emit();
    return Values();
  });
}

} // namespace mc2
