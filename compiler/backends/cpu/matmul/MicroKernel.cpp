#include "compiler/backends/cpu/matmul/MicroKernel.h"

#include "compiler/backends/common/Regions.h"
#include "compiler/backends/cpu/matmul/Int8.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/Dialect/X86Vector/X86VectorDialect.h"

using namespace mlir;

namespace mc2::cpu {

Lookahead Lookahead::contiguous(Pointer first, Index bytes) {
  // Prefetch from four places of the step at once, because the hardware fetches
  // several sequential streams faster than one.
  Index runs = ceilDiv(bytes, linesPerRun * cacheLineBytes);
  return {first, runs, cacheLineBytes, runs * cacheLineBytes};
}

namespace {

/// Emits the body of a micro-kernel's function.
class MicroKernelBody {
public:
  MicroKernelBody(CpuEmitter &b, const Arithmetic &arithmetic,
                  Instruction instruction, const MicroKernelCall &call)
      : b(b), arithmetic(arithmetic), layout(arithmetic.layout),
        instruction(instruction), usesDot(instruction == Instruction::Bf16Dot),
        call(call),
        iterations(usesDot ? ceilDiv(call.end, 2) : call.end - call.begin) {}

  void emit();

private:
  /// The weights of the next step are prefetched during this one, evenly over
  /// all tiles, so that memory never idles. This is one tile's part in that.
  struct Prefetching {
    /// For the plain loop: where the first stream begins, the bytes that the
    /// streams divide, and this tile's place.
    Pointer next;
    Index nextBytes, tile, tiles;
    /// The unrolled blocks of this tile, and those of the tiles before it.
    Index unrolledBlocks, blocksBefore;
    /// Each block prefetches `runsPerBlock / runsScale` runs of the lookahead.
    Index runsPerBlock;
  };
  static constexpr int64_t runsScale = 1024;

  void emitTileOfHeight(Index height, int64_t atMost, Index row,
                        const Prefetching &prefetching);
  void emitTile(int64_t height, Index row, const Prefetching &prefetching);
  Values emitTerms(Pointer lhs, Values tile, const Prefetching &prefetching);
  Values emitUnrolled(Pointer lhs, const Values &tile,
                      const Prefetching &prefetching,
                      const Lookahead &lookahead);
  Values emitPanels(const Values &tile, Index pitch);
  Values loadRow(Index iteration);
  int64_t getTileRows() const;

  int64_t getLinesPerIteration() const {
    return llvm::divideCeilSigned(getBytesPerIteration(), cacheLineBytes);
  }
  int64_t getStreams() const {
    return llvm::alignTo(b.tile.prefetchStreams, getLinesPerIteration());
  }
  Values emitIteration(Pointer terms, const Values &weights, Values tile);
  Value loadWeights(Index iteration, int64_t vector);
  Value broadcast(Pointer word);
  Values loadTile(int64_t height, const Rows &rows);
  void forEachAccumulator(int64_t height, const Rows &rows,
                          function_ref<void(Pointer)> visit);
  Value addTerms(Value sum, Value weights, Value terms);
  int64_t getLhsPitch() const {
    return usesDot ? pairedPitch : layout.hasQuads() ? quadPitch : widenedPitch;
  }
  int64_t getBytesPerIteration() const {
    return layout.columns * layout.getElementBytes() *
           (usesDot || layout.hasQuads() ? layout.rowGroup : 1);
  }

  CpuEmitter &b;
  const Arithmetic &arithmetic;
  const PanelLayout &layout;
  Instruction instruction;
  bool usesDot;
  const MicroKernelCall &call;
  Index iterations;
};

} // namespace

void MicroKernelBody::forEachAccumulator(int64_t height, const Rows &rows,
                                         function_ref<void(Pointer)> visit) {
  Pointer row = rows.first;
  for (int64_t line = 0; line < height; ++line, row = row + rows.stride)
    for (int64_t vector = 0; vector < b.tile.vectors; ++vector)
      visit(row + vector * b.lanes);
}

Values MicroKernelBody::loadTile(int64_t height, const Rows &rows) {
  Values tile;
  forEachAccumulator(height, rows,
                     [&](Pointer at) { tile.push_back(at.load(b.lanes)); });
  return tile;
}

Value MicroKernelBody::broadcast(Pointer word) {
  return Lanes(b, word.load(1)).repeat(b.lanes).get();
}

Value MicroKernelBody::loadWeights(Index iteration, int64_t vector) {
  int64_t column = vector * b.lanes;
  if (layout.hasQuads())
    return (call.rhs.as(b.getI32Type()) + iteration * layout.columns + column)
        .load(b.lanes);
  if (usesDot)
    return bitcast(b,
                   (call.rhs + iteration * (2 * layout.columns) + 2 * column)
                       .load(2 * b.lanes),
                   layout.element);
  return loadPacked(b, layout, call.rhs,
                    layout.isPaired() ? iteration + call.begin : iteration,
                    column);
}

Value MicroKernelBody::addTerms(Value sum, Value weights, Value terms) {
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

Values MicroKernelBody::emitIteration(Pointer terms, const Values &weights,
                                      Values tile) {
  for (int64_t line = 0; line < std::ssize(tile) / b.tile.vectors; ++line) {
    Value term = broadcast(terms + line * getLhsPitch());
    if (usesDot)
      term = bitcast(b, term, layout.element);
    for (int64_t vector = 0; vector < b.tile.vectors; ++vector) {
      Value &sum = tile[line * b.tile.vectors + vector];
      sum = addTerms(sum, weights[vector], term);
    }
  }
  return tile;
}

Values MicroKernelBody::loadRow(Index iteration) {
  Values weights;
  for (int64_t vector = 0; vector < b.tile.vectors; ++vector)
    weights.push_back(loadWeights(iteration, vector));
  return weights;
}

Values MicroKernelBody::emitUnrolled(Pointer lhs, const Values &tile,
                                     const Prefetching &prefetching,
                                     const Lookahead &lookahead) {
  int64_t lhsLines = llvm::divideCeilSigned(
      getTileRows() * b.tile.unroll * sizeof(float), cacheLineBytes);
  Pointer nextLhs = (lhs + getTileRows() * getLhsPitch()).as(b.getI8Type());
  return b.fold(
      0, prefetching.unrolledBlocks, 1, tile, [&](Index block, Values sums) {
        Index run = (prefetching.blocksBefore + block) *
                    prefetching.runsPerBlock / runsScale;
        Pointer ahead = lookahead.first + run * lookahead.advance;
        for (int64_t line = 0; line < Lookahead::linesPerRun; ++line)
          (ahead + lookahead.spacing * line).prefetch();
        // A block's rows are too many for the second-level cache.
        for (int64_t line = 0; line < lhsLines; ++line)
          (nextLhs + (block * lhsLines + line) * cacheLineBytes)
              .prefetch(Pointer::Cache::First);
        for (int64_t offset = 0; offset < b.tile.unroll; ++offset) {
          Index iteration = block * b.tile.unroll + offset;
          sums = emitIteration(lhs + iteration, loadRow(iteration), sums);
        }
        return sums;
      });
}

/// It prefetches nothing: the CPU follows these streams best on its own.
Values MicroKernelBody::emitPanels(const Values &tile, Index pitch) {
  return b.fold(0, iterations, 1, tile, [&](Index term, Values sums) {
    Value x = broadcast(call.lhs + term);
    for (int64_t index = 0; index < std::ssize(sums); ++index) {
      Pointer rows =
          call.rhs.as(b.getI8Type()) + pitch * (index / b.tile.vectors);
      Value weights = loadPacked(b, layout, rows.as(layout.element), term,
                                 index % b.tile.vectors * b.lanes);
      sums[index] = addTerms(sums[index], weights, x);
    }
    return sums;
  });
}

Values MicroKernelBody::emitTerms(Pointer lhs, Values tile,
                                  const Prefetching &prefetching) {
  if (call.codes)
    return call.codes->fold(
        b, iterations, tile,
        [&](Index iteration, const Values &weights, Values sums) {
          return emitIteration(lhs + iteration, weights, std::move(sums));
        });
  if (call.inPlace)
    return call.inPlace->fold(
        b, iterations, tile,
        [&](Index term, int64_t vector, Value weights, Values &sums) {
          for (int64_t line = 0; line < std::ssize(sums) / b.tile.vectors;
               ++line) {
            Value &sum = sums[line * b.tile.vectors + vector];
            sum = addTerms(sum, weights,
                           broadcast(lhs + (term + line * getLhsPitch())));
          }
        });
  if (call.panelPitch)
    return emitPanels(tile, *call.panelPitch);
  Index done = 0;
  if (call.lookahead && std::ssize(tile) == getTileRows() * b.tile.vectors) {
    tile = emitUnrolled(lhs, tile, prefetching, *call.lookahead);
    done = prefetching.unrolledBlocks * b.tile.unroll;
  }
  // Prefetches into the first-level cache draw a tenth more from memory. Where
  // several tiles share a step, they would push it out.
  constexpr int64_t fewRows = 4;
  Pointer::Cache cache =
      std::ssize(tile) <= fewRows * b.tile.vectors && !b.tile.prefetchWindow
          ? Pointer::Cache::First
          : Pointer::Cache::Second;
  if (b.tile.prefetchStreams == 0)
    return b.fold(
        done, iterations, 1, tile, [&](Index iteration, const Values &sums) {
          return emitIteration(lhs + iteration, loadRow(iteration), sums);
        });
  int64_t lines = getLinesPerIteration();
  // So many iterations pass until each stream has had a line.
  int64_t cycle = getStreams() / lines;
  Index spacing = prefetching.nextBytes / getStreams();
  Index advance = ceilDiv(getBytesPerIteration() / lines, prefetching.tiles);
  Pointer first =
      prefetching.next + prefetching.tile * iterations / cycle * advance;
  return b.fold(
      done, iterations, 1, tile, [&](Index iteration, const Values &sums) {
        Pointer ahead = first + iteration / cycle * advance +
                        iteration % cycle * (spacing * lines);
        for (int64_t line = 0; line < lines; ++line)
          (ahead + spacing * line).prefetch(cache);
        return emitIteration(lhs + iteration, loadRow(iteration), sums);
      });
}

void MicroKernelBody::emitTile(int64_t height, Index row,
                               const Prefetching &prefetching) {
  Values tile = b.choose(
      call.start.first.isNull(),
      [&] {
        return Values(height * b.tile.vectors,
                      b.splat(b.lanes, arithmetic.init));
      },
      [&] { return loadTile(height, call.start.from(row)); });

  Pointer lhs = call.lhs + row * getLhsPitch();
  tile = emitTerms(lhs, tile, prefetching);
  for (int64_t index = 0; layout.hasQuads() && index < std::ssize(tile);
       ++index) {
    Pointer words = lhs + index / b.tile.vectors * getLhsPitch();
    tile[index] = arith::AddIOp::create(b, tile[index],
                                        broadcast(words + correctionWord));
  }

  Pointer stack = call.stack + row * layout.columns;
  tile = b.fold(0, call.merges, 1, tile, [&](Index merge, Values sums) {
    Pointer level = stack + (call.merges - 1 - merge) * call.levelStride;
    Value *right = sums.begin();
    forEachAccumulator(height, {level, layout.columns}, [&](Pointer left) {
      *right =
          applyRegion(b, *arithmetic.combine, {left.load(b.lanes), *right});
      ++right;
    });
    return sums;
  });

  const Value *sum = tile.begin();
  forEachAccumulator(height, call.result.from(row),
                     [&](Pointer at) { at.store(*sum++); });
}

void MicroKernelBody::emitTileOfHeight(Index height, int64_t atMost, Index row,
                                       const Prefetching &prefetching) {
  if (atMost == 1) {
    emitTile(1, row, prefetching);
    return;
  }
  b.when(
      height == atMost, [&] { emitTile(atMost, row, prefetching); },
      [&] { emitTileOfHeight(height, atMost - 1, row, prefetching); });
}

int64_t MicroKernelBody::getTileRows() const {
  if (call.codes)
    return mostRowsOnCodes;
  if (call.inPlace)
    return std::min(b.tile.rows, mostRowsInPlace);
  // It needs two registers for each vector of operands.
  return instruction == Instruction::Int8 ? std::min<int64_t>(b.tile.rows, 4)
                                          : b.tile.rows;
}

void MicroKernelBody::emit() {
  int64_t tileRows = getTileRows();
  Index tiles = ceilDiv(call.rows, tileRows);
  Index blocks = b.index(Index(0).get(b)), runsPerBlock = 0;
  if (call.lookahead) {
    blocks = b.select(call.rows < b.tile.unrollFromRows, 0,
                      iterations / b.tile.unroll);
    runsPerBlock = ceilDiv(call.lookahead->runs * runsScale,
                           max(call.rows / tileRows * blocks, 1));
  }
  Value isPlain = blocks == 0;

  // The plain loop takes even heights, because 8 rows are faster as two tiles
  // of 4 than as one of 6 and one of 2.
  Index shortHeight = call.rows / tiles, tallTiles = call.rows % tiles;
  // After unrolled blocks it has nothing left to prefetch.
  Index prefetches = b.select(isPlain, call.hasNextStep, 0);
  Index nextBytes = iterations * getBytesPerIteration(), distance = nextBytes;
  if (b.tile.prefetchWindow && b.tile.prefetchStreams) {
    Index passed = call.rhs.toIndex() % b.tile.prefetchWindow;
    nextBytes = b.tile.prefetchWindow;
    distance = nextBytes - passed + passed / getStreams();
  }
  Pointer next = call.rhs.as(b.getI8Type()) + distance * prefetches;

  b.loop(tiles, [&](Index tile) {
    Index row = b.select(isPlain, tile * shortHeight + min(tile, tallTiles),
                         tile * tileRows);
    Index height = b.select(
        isPlain, b.select(tile < tallTiles, shortHeight + 1, shortHeight),
        min(call.rows - row, tileRows));
    emitTileOfHeight(height, tileRows, row,
                     {next, nextBytes * prefetches, tile, tiles, blocks,
                      tile * blocks, runsPerBlock});
  });
}

void emitMicroKernel(CpuEmitter &b, const Arithmetic &arithmetic,
                     Instruction instruction, const MicroKernelCall &call) {
  CpuEmitter::Function function{.name = "micro_kernel"};
  if (instruction == Instruction::Bf16Dot)
    function = {"micro_kernel_dot", b.bf16Dot};
  if (instruction == Instruction::Int8Dot)
    function = {"micro_kernel_dot", b.int8Dot};
  Values operands{call.rows.get(b),         call.lhs.get(),
                  call.rhs.get(),           call.begin.get(b),
                  call.end.get(b),          call.start.first.get(),
                  call.start.stride.get(b), call.stack.get(),
                  call.levelStride.get(b),  call.merges.get(b),
                  call.result.first.get(),  call.result.stride.get(b),
                  call.hasNextStep.get(b)};
  if (const auto &ahead = call.lookahead)
    operands.append({ahead->first.get(), ahead->runs.get(b),
                     ahead->advance.get(b), ahead->spacing.get(b)});
  if (call.panelPitch)
    operands.push_back(call.panelPitch->get(b));
  if (const auto &source = call.inPlace)
    operands.append({source->lines.first.get(), source->lines.stride.get(b),
                     source->ahead.get(b), source->sweeps.get(b)});
  if (call.codes)
    operands.append(call.codes->toValues(b));
  b.callOutlined(function, operands, [&](ValueRange given) {
    auto next = given.begin();
    auto index = [&] { return b.index(*next++); };
    auto words = [&] { return b.pointer(*next++, arithmetic.init.getType()); };
    MicroKernelCall inner{.rows = index(),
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
    if (call.lookahead)
      inner.lookahead = {b.pointer(*next++, b.getI8Type()), index(), index(),
                         index()};
    if (call.panelPitch)
      inner.panelPitch = index();
    if (call.inPlace)
      inner.inPlace = {{b.pointer(*next++, arithmetic.layout.element), index()},
                       call.inPlace->hasColumns,
                       index(),
                       index()};
    if (call.codes)
      inner.codes =
          call.codes->withValues(b, given.drop_front(next - given.begin()));
    MicroKernelBody(b, arithmetic, instruction, inner).emit();
    return Values();
  });
}

} // namespace mc2::cpu
