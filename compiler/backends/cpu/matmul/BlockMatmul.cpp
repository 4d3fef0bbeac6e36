#include "compiler/backends/cpu/matmul/BlockMatmul.h"

#include "compiler/backends/common/Blocks.h"
#include "compiler/backends/cpu/matmul/Int8.h"
#include "compiler/backends/cpu/matmul/PanelGroups.h"
#include "dialects/mc2rt/Ops.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;

namespace mc2::cpu {

static constexpr int64_t quads = blocks::terms / blocks::quad;
/// The bytes of one quad of each of a panel's columns.
static constexpr int64_t quadBytes = blocks::columns * blocks::quad;

namespace {

/// How four products of bytes are added up.
enum class Products {
  /// By the CPU's dot product.
  Dot,
  /// In 16 bits, which hold a whole block's sums if the weights have 4.
  Narrow,
  /// As two pairs of 16-bit numbers. x has its even and odd terms apart.
  Pairs,
};

class BlockMatmul {
public:
  BlockMatmul(CpuEmitter &b, kernel::BlockMatmulOp op,
              BlockMatmulScheduleAttr schedule, int64_t bits, Products products)
      : b(b), op(op), schedule(schedule), bits(bits), products(products),
        tileRows(schedule.getRows()), vectors(blocks::columns / b.lanes),
        scaleWord(products == Products::Pairs ? 2 * quads : quads),
        recordWords(scaleWord + 2) {}

  void emit();

private:
  /// One tile's pass over its panels.
  struct Pass {
    /// For each block, the records of `tileRows` rows.
    Pointer records;
    /// Each has a row for each block.
    Rows codes, scales;
    Index count;
    /// From panel to panel.
    Index codePitch, scalePitch;
    /// Where the bytes to prefetch begin, and how many there are for a block.
    Pointer ahead;
    Index advance;
  };
  /// A tile's lines are rows of x, or for a single row they are panels.
  enum class Lines { Rows, Panels };

  void quantizeBlock(const Lanes &x, Pointer record);
  void quantizeRow(Index row, Pointer records);
  Pass passOver(Index panel, Index spacing, Pointer records);
  void multiplyRows(Index rows, Pointer records, Pointer sums);
  void multiplyOneRow(Pointer records, Pointer sums);
  void callMicroKernel(Lines lines, Index height, const Pass &pass,
                       Pointer sums);
  void emitTile(Lines lines, int64_t height, const Pass &pass, Pointer sums);
  Values multiplyBlock(ArrayRef<Pointer> records, ArrayRef<Pointer> codes);
  int64_t sumWords() const {
    return std::max(tileRows, schedule.getPanelsForOneRow()) * blocks::columns;
  }
  Lanes addQuad(const Lanes &sum, const Lanes &weights, Pointer record,
                int64_t quad);
  Lanes broadcast(Pointer word) {
    return Lanes(b, word.load(1)).repeat(b.lanes);
  }
  Lanes halves(const Lanes &words) {
    return {b, bitcast(b, words.get(), b.getI16Type())};
  }

  CpuEmitter &b;
  kernel::BlockMatmulOp op;
  BlockMatmulScheduleAttr schedule;
  int64_t bits;
  Products products;
  int64_t tileRows, vectors;
  /// A record is a block of a row of x: its integers, its scale, and what makes
  /// up for the offset with which weights are stored.
  int64_t scaleWord, recordWords;
};

} // namespace

void BlockMatmul::quantizeBlock(const Lanes &x, Pointer record) {
  Lanes scale = blocks::scaleFor(abs(x).collapse(blocks::largerMagnitude));
  Lanes integers = blocks::quantize(x, scale.repeat(blocks::terms));
  if (products == Products::Pairs) {
    SmallVector<int64_t> order;
    for (int64_t first = 0; first < blocks::terms; first += blocks::quad)
      order.append({first, first + 2, first + 1, first + 3});
    Value wide = integers.to(b.getI16Type()).get();
    record.store(vector::ShuffleOp::create(b, wide, wide, order));
  } else {
    record.store(integers.to(b.getI8Type()).get());
  }
  (record + scaleWord).store(scale.get());
  (record + scaleWord + 1)
      .store((integers.collapse(std::plus<>()) * -(1 << (bits - 1))).get());
}

void BlockMatmul::quantizeRow(Index row, Pointer records) {
  Strided x = b.inspect(op.getX());
  Index terms = x.sizes[1], count = ceilDiv(terms, blocks::terms);
  Pointer own = records + (row / tileRows * count * tileRows + row % tileRows) *
                              recordWords;
  b.loop(count, [&](Index block) {
    Index first = block * blocks::terms;
    Pointer from = x.at(row) + first;
    Values loaded = b.choose(
        first + blocks::terms <= terms,
        [&] { return Values{from.load(blocks::terms)}; },
        [&] {
          Lanes exists = Lanes::countFrom(b, blocks::terms, first) <
                         Lanes::of(b, blocks::terms, terms);
          return Values{from.loadMasked(exists.get())};
        });
    quantizeBlock(widen({b, loaded[0]}, from.getElementType()),
                  own + block * (tileRows * recordWords));
  });
}

Lanes BlockMatmul::addQuad(const Lanes &sum, const Lanes &weights,
                           Pointer record, int64_t quad) {
  if (products == Products::Dot)
    return {b, addQuadsByDot(b, sum.get(), weights.get(),
                             broadcast(record + quad).get())};
  if (products == Products::Narrow)
    return sum + multiplyBytePairs(b, weights, broadcast(record + quad));
  Lanes w = halves(weights);
  return sum +
         multiplyPairs(b, w & 0xFF, halves(broadcast(record + 2 * quad))) +
         multiplyPairs(b, w >> 8, halves(broadcast(record + (2 * quad + 1))));
}

/// Returns the exact sums of a block's products. Each line has a record and
/// codes.
Values BlockMatmul::multiplyBlock(ArrayRef<Pointer> records,
                                  ArrayRef<Pointer> codes) {
  bool isNarrow = products == Products::Narrow;
  auto correction = [&](int64_t line) {
    return broadcast(records[line] + (scaleWord + 1));
  };
  int64_t height = std::ssize(records);
  Values sums;
  for (int64_t line = 0; line < height; ++line)
    sums.append(vectors, isNarrow ? b.splat(2 * b.lanes, b.getI16IntegerAttr(0))
                                  : correction(line).get());
  int64_t stored = blocks::bytesFor(bits) / quadBytes;
  // What the lines share is loaded for each, and LLVM merges those loads.
  sums = b.fold(0, stored, 1, sums, [&](Index quad, Values running) {
    for (int64_t shift = 0; shift < 8; shift += bits)
      for (int64_t index = 0; index < std::ssize(running); ++index) {
        int64_t line = index / vectors;
        Pointer words = (codes[line] + quad * quadBytes).as(b.getI32Type());
        Lanes weights(b, (words + index % vectors * b.lanes).load(b.lanes));
        if (bits == 4)
          weights = weights >> shift & 0x0F0F0F0F;
        running[index] = addQuad({b, running[index]}, weights,
                                 records[line] + quad * (scaleWord / quads),
                                 shift / bits * stored)
                             .get();
      }
    return running;
  });
  for (int64_t index = 0; isNarrow && index < std::ssize(sums); ++index) {
    Lanes pairs(b, sums[index]);
    sums[index] =
        (multiplyPairs(b, pairs, pairs.like(1)) + correction(index / vectors))
            .get();
  }
  return sums;
}

void BlockMatmul::emitTile(Lines lines, int64_t height, const Pass &pass,
                           Pointer sums) {
  bool prefetches = lines == Lines::Rows && schedule.getPrefetchBytes() != 0;
  Values zeros(height * vectors, b.splat(b.lanes, b.getF32FloatAttr(0)));
  Values totals = b.fold(0, pass.count, 1, zeros, [&](Index block, Values in) {
    for (int64_t at = 0; prefetches && at < blocks::bytesFor(bits);
         at += cacheLineBytes)
      (pass.ahead + (block * pass.advance + at)).prefetch();
    SmallVector<Pointer> records, codes, scales;
    for (int64_t line = 0; line < height; ++line) {
      int64_t row = lines == Lines::Rows ? line : 0, panel = line - row;
      records.push_back(pass.records + (block * tileRows + row) * recordWords);
      codes.push_back(pass.codes[block] + pass.codePitch * panel);
      scales.push_back(pass.scales[block] + pass.scalePitch * panel);
    }
    Values exact = multiplyBlock(records, codes);
    for (int64_t index = 0; index < std::ssize(in); ++index) {
      int64_t line = index / vectors, column = index % vectors * b.lanes;
      in[index] =
          blocks::addBlock({b, in[index]}, {b, exact[index]},
                           broadcast(records[line] + scaleWord).asFloat(),
                           loadWidened(b, scales[line] + column, b.lanes))
              .get();
    }
    return in;
  });
  for (int64_t index = 0; index < std::ssize(totals); ++index)
    (sums + index * b.lanes).store(totals[index]);
}

void BlockMatmul::callMicroKernel(Lines lines, Index height, const Pass &pass,
                                  Pointer sums) {
  Values operands{height.get(b),           pass.records.get(),
                  pass.codes.first.get(),  pass.codes.stride.get(b),
                  pass.scales.first.get(), pass.scales.stride.get(b),
                  pass.count.get(b),       pass.codePitch.get(b),
                  pass.scalePitch.get(b),  pass.ahead.get(),
                  pass.advance.get(b),     sums.get()};
  CpuEmitter::Function function{"block_kernel",
                                products == Products::Dot ? b.int8Dot : ""};
  b.callOutlined(function, operands, [&](ValueRange given) {
    auto next = given.begin();
    auto index = [&] { return b.index(*next++); };
    auto pointer = [&](Type element) { return b.pointer(*next++, element); };
    Index own = index();
    Pass inner{pointer(b.getI32Type()),
               {pointer(b.getI8Type()), index()},
               {pointer(b.getF16Type()), index()},
               index(),
               index(),
               index(),
               pointer(b.getI8Type()),
               index()};
    Pointer results = pointer(b.getF32Type());
    int64_t most =
        lines == Lines::Rows ? tileRows : schedule.getPanelsForOneRow();
    for (int64_t each = 1; each <= most; ++each)
      b.when(own == each, [&] { emitTile(lines, each, inner, results); });
    return Values();
  });
}

BlockMatmul::Pass BlockMatmul::passOver(Index panel, Index spacing,
                                        Pointer records) {
  Strided codes = b.inspect(op.getCodes()), scales = b.inspect(op.getScales());
  return {records,
          {codes.at(panel), codes.strides[1]},
          {scales.at(panel), scales.strides[1]},
          codes.sizes[1],
          spacing * codes.strides[0],
          spacing * scales.strides[0],
          codes.at(panel) + schedule.getPrefetchBytes(),
          codes.strides[1]};
}

void BlockMatmul::multiplyOneRow(Pointer records, Pointer sums) {
  int64_t most = schedule.getPanelsForOneRow();
  PanelGroups groups(b, b.dim(op.getCodes(), 0), most);
  Index cost = b.dim(op.getCodes(), 1) * (6 * most * quads * vectors);
  b.parallel(groups.count, cost, [&](Index group, Index thread) {
    Pointer own = sums + thread * sumWords();
    Index first = groups.firstOf(group), panels = groups.sizeOf(group);
    callMicroKernel(Lines::Panels, panels,
                    passOver(first, groups.spacing, records), own);
    b.loop(panels, [&](Index line) {
      Lanes sum(b, (own + line * blocks::columns).load(blocks::columns));
      blocks::finish(b, op, sum, 0, first + line * groups.spacing, 0);
    });
  });
}

void BlockMatmul::multiplyRows(Index rows, Pointer records, Pointer sums) {
  Index panels = b.dim(op.getCodes(), 0), count = b.dim(op.getCodes(), 1);
  int64_t runRows = llvm::alignTo(schedule.getBlockRows(), tileRows);
  Index cost = (min(rows, runRows) + 2) * count * (2 * quads * vectors);
  auto emitTask = [&](Index task, Index thread) {
    Pointer own = sums + thread * sumWords();
    Index panel = task % panels, first = task / panels * runRows;
    Index end = min(first + runRows, rows);
    Index tiles = ceilDiv(end - first, tileRows);
    b.loop(tiles, [&](Index tile) {
      Index row = first + tile * tileRows, height = min(end - row, tileRows);
      Pass pass = passOver(panel, 1, records + row * count * recordWords);
      // One tile prefetches as it reads. Several share out the next panel.
      pass.advance = ceilDiv(pass.advance, tiles);
      pass.ahead = b.select(tiles == 1, pass.ahead,
                            pass.codes.first +
                                (pass.codePitch + tile * count * pass.advance));
      callMicroKernel(Lines::Rows, height, pass, own);
      b.loop(height, [&](Index line) {
        Lanes sum(b, (own + line * blocks::columns).load(blocks::columns));
        blocks::finish(b, op, sum, row + line, panel, 0);
      });
    });
  };
  b.parallel(ceilDiv(rows, runRows) * panels, cost, emitTask);
}

void BlockMatmul::emit() {
  Index rows = b.dim(op.getX(), 0), count = b.dim(op.getCodes(), 1);
  Index allSums = b.threadCount() * sumWords();
  Index words = allSums + roundUp(rows, tileRows) * count * recordWords;
  b.withScratch(words * 4, [&](Pointer scratch) {
    Pointer sums = scratch.as(b.getF32Type());
    Pointer records = scratch.as(b.getI32Type()) + allSums;
    b.parallel(ceilDiv(rows, tileRows), count * (64 * tileRows),
               [&](Index tile, Index) {
                 b.loop(tile * tileRows, min((tile + 1) * tileRows, rows), 1,
                        [&](Index row) { quantizeRow(row, records); });
               });
    if (schedule.getPanelsForOneRow() == 1)
      return multiplyRows(rows, records, sums);
    b.when(
        b.both(rows == 1, 0 < b.dim(op.getCodes(), 0)),
        [&] { multiplyOneRow(records, sums); },
        [&] { multiplyRows(rows, records, sums); });
  });
}

void emitBlockMatmul(CpuEmitter &b, kernel::BlockMatmulOp op,
                     BlockMatmulScheduleAttr schedule) {
  auto withBits = [&](int64_t bits) {
    auto withoutDot = [&] {
      bool isNarrow = bits == 4 && !b.bytePairs.empty();
      BlockMatmul(b, op, schedule, bits,
                  isNarrow ? Products::Narrow : Products::Pairs)
          .emit();
    };
    if (b.int8Dot.empty())
      return withoutDot();
    b.when(
        rt::HasInt8DotOp::create(b, b.getI1Type()),
        [&] { BlockMatmul(b, op, schedule, bits, Products::Dot).emit(); },
        withoutDot);
  };
  b.when(
      b.dim(op.getCodes(), 2) == blocks::bytesFor(4), [&] { withBits(4); },
      [&] { withBits(8); });
}

} // namespace mc2::cpu
