#include "compiler/target/RegisterTiles.h"

#include "compiler/target/Elementwise.h"
#include "compiler/target/Int8.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/Dialect/X86Vector/X86VectorDialect.h"

using namespace mlir;

namespace mc2 {

Lookahead Lookahead::contiguous(Pointer first, Index bytes) {
  // Each line of a run is in another quarter: several streams arrive faster.
  Index runs = ceilDiv(bytes, linesPerRun * cacheLineBytes);
  return {first, runs, cacheLineBytes, runs * cacheLineBytes};
}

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
  /// tiles, so that memory never idles. This is one tile's part in that.
  struct Fetching {
    /// For the plain loop: where the first stream begins, the bytes that the
    /// streams divide, and this tile's place.
    Pointer next;
    Index nextBytes, tile, tiles;
    /// For bursts: how many, how many came before in this sweep, and the runs
    /// of the lookahead for each, in units of 1 / `runsScale`.
    Index bursts, burstsBefore, runsPerBurst;
  };
  static constexpr int64_t runsScale = 1024;

  void emitTileOfHeight(Index height, int64_t atMost, Index row,
                        const Fetching &fetching);
  void emitTile(int64_t height, Index row, const Fetching &fetching);
  Values emitTerms(Pointer lhs, Values tile, const Fetching &fetching);
  Values emitBursts(Pointer lhs, const Values &tile, const Fetching &fetching,
                    const Lookahead &lookahead);
  Values loadRow(Index turn);
  int64_t getTileRows() const;

  int64_t getLinesPerTurn() const {
    return llvm::divideCeilSigned(getBytesPerTurn(), cacheLineBytes);
  }
  int64_t getStreams() const {
    return llvm::alignTo(target.fetchStreams, getLinesPerTurn());
  }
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
  if (usesDot)
    return bitcast(b,
                   (sweep.rhs + turn * (2 * layout.columns) + 2 * column)
                       .load(2 * target.lanes),
                   layout.element);
  return loadPacked(b, layout, sweep.rhs,
                    layout.isPaired() ? turn + sweep.begin : turn, column);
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

Values SweepBody::loadRow(Index turn) {
  Values weights;
  for (int64_t vector = 0; vector < target.tileVectors; ++vector)
    weights.push_back(loadWeights(turn, vector));
  return weights;
}

Values SweepBody::emitBursts(Pointer lhs, const Values &tile,
                             const Fetching &fetching,
                             const Lookahead &lookahead) {
  int64_t lhsLines = llvm::divideCeilSigned(
      getTileRows() * target.burstTurns * sizeof(float), cacheLineBytes);
  Pointer nextLhs = (lhs + getTileRows() * getLhsPitch()).as(b.getI8Type());
  return b.fold(0, fetching.bursts, 1, tile, [&](Index burst, Values sums) {
    Index run =
        (fetching.burstsBefore + burst) * fetching.runsPerBurst / runsScale;
    Pointer ahead = lookahead.first + run * lookahead.advance;
    for (int64_t line = 0; line < Lookahead::linesPerRun; ++line)
      (ahead + lookahead.spacing * line).prefetch();
    // A block's rows are too many for the second-level cache.
    for (int64_t line = 0; line < lhsLines; ++line)
      (nextLhs + (burst * lhsLines + line) * cacheLineBytes)
          .prefetch(Pointer::Cache::First);
    for (int64_t offset = 0; offset < target.burstTurns; ++offset) {
      Index turn = burst * target.burstTurns + offset;
      sums = emitTurn(lhs + turn, loadRow(turn), sums);
    }
    return sums;
  });
}

Values SweepBody::emitTerms(Pointer lhs, Values tile,
                            const Fetching &fetching) {
  if (sweep.codes)
    return sweep.codes->fold(
        b, turns, tile, [&](Index turn, const Values &weights, Values sums) {
          return emitTurn(lhs + turn, weights, std::move(sums));
        });
  Index done = 0;
  if (sweep.lookahead &&
      std::ssize(tile) == getTileRows() * target.tileVectors) {
    tile = emitBursts(lhs, tile, fetching, *sweep.lookahead);
    done = fetching.bursts * target.burstTurns;
  }
  // Fetches into the first-level cache draw a tenth more from memory. Where
  // several tiles share a step, they would push it out.
  constexpr int64_t fewRows = 4;
  Pointer::Cache cache =
      std::ssize(tile) <= fewRows * target.tileVectors && !target.fetchWindow
          ? Pointer::Cache::First
          : Pointer::Cache::Second;
  int64_t lines = getLinesPerTurn();
  // So many turns pass until each stream has had a line.
  int64_t cycle = getStreams() / lines;
  Index spacing = fetching.nextBytes / getStreams();
  Index advance = ceilDiv(getBytesPerTurn() / lines, fetching.tiles);
  Pointer first = fetching.next + fetching.tile * turns / cycle * advance;
  return b.fold(done, turns, 1, tile, [&](Index turn, const Values &sums) {
    Pointer ahead =
        first + turn / cycle * advance + turn % cycle * (spacing * lines);
    for (int64_t line = 0; line < lines; ++line)
      (ahead + spacing * line).prefetch(cache);
    return emitTurn(lhs + turn, loadRow(turn), sums);
  });
}

void SweepBody::emitTile(int64_t height, Index row, const Fetching &fetching) {
  Values tile = b.choose(
      sweep.start.first.isNull(),
      [&] {
        return Values(height * target.tileVectors,
                      b.splat(target.lanes, arithmetic.init));
      },
      [&] { return loadTile(height, sweep.start.from(row)); });

  Pointer lhs = sweep.lhs + row * getLhsPitch();
  tile = emitTerms(lhs, tile, fetching);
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
                                 const Fetching &fetching) {
  if (atMost == 1) {
    emitTile(1, row, fetching);
    return;
  }
  b.when(
      height == atMost, [&] { emitTile(atMost, row, fetching); },
      [&] { emitTileOfHeight(height, atMost - 1, row, fetching); });
}

int64_t SweepBody::getTileRows() const {
  if (sweep.codes)
    return mostRowsOnCodes;
  // It needs two registers for each vector of operands.
  return instruction == Instruction::Int8
             ? std::min<int64_t>(target.tileRows, 4)
             : target.tileRows;
}

void SweepBody::emit() {
  int64_t tileRows = getTileRows();
  Index tiles = ceilDiv(sweep.rows, tileRows);
  Index bursts = b.index(Index(0).get(b)), runsPerBurst = 0;
  if (sweep.lookahead) {
    bursts = b.select(sweep.rows < manyRows, 0, turns / target.burstTurns);
    runsPerBurst = ceilDiv(sweep.lookahead->runs * runsScale,
                           max(sweep.rows / tileRows * bursts, 1));
  }
  Value isPlain = bursts == 0;

  // The plain loop takes even heights: 8 rows are faster as 4 + 4 than as 6
  // + 2.
  Index shortHeight = sweep.rows / tiles, tallTiles = sweep.rows % tiles;
  // After bursts it has nothing left to fetch.
  Index fetches = b.select(isPlain, sweep.hasNextStep, 0);
  Index nextBytes = turns * getBytesPerTurn(), distance = nextBytes;
  if (target.fetchWindow) {
    Index passed = sweep.rhs.toIndex() % target.fetchWindow;
    nextBytes = target.fetchWindow;
    distance = nextBytes - passed + passed / getStreams();
  }
  Pointer next = sweep.rhs.as(b.getI8Type()) + distance * fetches;

  b.loop(tiles, [&](Index tile) {
    Index row = b.select(isPlain, tile * shortHeight + min(tile, tallTiles),
                         tile * tileRows);
    Index height = b.select(
        isPlain, b.select(tile < tallTiles, shortHeight + 1, shortHeight),
        min(sweep.rows - row, tileRows));
    emitTileOfHeight(height, tileRows, row,
                     {next, nextBytes * fetches, tile, tiles, bursts,
                      tile * bursts, runsPerBurst});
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
                  sweep.result.first.get(),  sweep.result.stride.get(b),
                  sweep.hasNextStep.get(b)};
  if (const auto &ahead = sweep.lookahead)
    operands.append({ahead->first.get(), ahead->runs.get(b),
                     ahead->advance.get(b), ahead->spacing.get(b)});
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
                .result = {words(), index()},
                .hasNextStep = index()};
    if (sweep.lookahead)
      inner.lookahead = {b.pointer(*next++, b.getI8Type()), index(), index(),
                         index()};
    if (sweep.codes)
      inner.codes =
          sweep.codes->withValues(b, given.drop_front(next - given.begin()));
    SweepBody(b, arithmetic, instruction, inner).emit();
    return Values();
  });
}

} // namespace mc2
