#include "compiler/backends/cpu/matmul/Quantized.h"

#include "compiler/backends/common/Regions.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

#include <bit>

using namespace mlir;

namespace mc2::cpu {

/// Two steps: less does not cover the latency of memory.
static constexpr int64_t prefetchRows = int64_t{2} * MC2_MAX_STEP;

//===----------------------------------------------------------------------===//
// Dequantising
//===----------------------------------------------------------------------===//

/// Rounds a dequantised weight to `type`, and leaves it an f32.
static Lanes roundInPlace(const Lanes &weight, Type type) {
  if (type.isF32())
    return weight;
  if (type.isF16())
    return widen(roundTo(weight, type), type);
  // A NaN here has at most a bf16's payload, so no carry can reach it.
  Lanes bits = weight.bits();
  return ((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000).asFloat();
}

static int64_t getRowBytes(CpuEmitter &b, int64_t bits) {
  return b.tile.columns * bits / 8;
}

namespace {

/// Where the codes of one vector of a row are.
struct Field {
  Field(CpuEmitter &b, int64_t bits, int64_t vector)
      : byte(vector * b.lanes % getRowBytes(b, bits)),
        shift(vector * b.lanes == byte ? 0 : bits), bits(bits) {}

  /// Each byte as an i32, without a sign.
  Lanes loadBytes(CpuEmitter &b, Pointer row) const {
    return Lanes(b, (row + byte).load(b.lanes)).toUnsigned(32);
  }
  Lanes extract(const Lanes &bytes) const {
    return (bytes << (32 - bits - shift)).shiftSigned(32 - bits);
  }

  int64_t byte, shift, bits;
};

/// Dequantises usual weights in four operations. A code goes into the mantissa
/// of a float whose size makes its lowest bit count 1. Veltkamp's splitting
/// rounds: with d the bits that f32 has beyond the type, w * (2^d + 1) has its
/// last place where the type's w has, and taking w * 2^d away again is exact.
class QuickDequantizer {
public:
  QuickDequantizer(const Field &field, const Lanes &scale, const Lanes &offset,
                   Type type)
      : mask(((1 << field.bits) - 1) << field.shift),
        zero(static_cast<float>((1 << (23 - field.shift)) +
                                (1 << (field.bits - 1)))),
        offset(offset - zero),
        minusShifted(scale * (type.isF16() ? -0x1p13 : -0x1p16)),
        widened(scale - minusShifted) {}

  /// No product may round or overflow, and a zero weight must be +0.
  static Lanes isExact(const Lanes &scale, const Lanes &offset) {
    Lanes isWhole = offset + 0x1.8p23 - 0x1.8p23 == offset;
    return (0 < scale) & (scale < 128) & isWhole & (abs(offset) <= 128);
  }
  Lanes dequantize(const Lanes &bytes) const {
    Lanes steps =
        ((bytes & mask) ^ std::bit_cast<int32_t>(zero)).asFloat() + offset;
    return fma(steps, minusShifted, steps * widened);
  }

private:
  int32_t mask;
  /// The float that the code 0 gives.
  float zero;
  Lanes offset, minusShifted, widened;
};

} // namespace

/// A panel's part of a row of scales or offsets, with 1 beyond `columns`.
static Values loadScales(CpuEmitter &b, Pointer row, Index columns) {
  auto load = [&](bool isWhole) {
    Values vectors;
    for (int64_t at = 0; at < b.tile.columns; at += b.lanes) {
      Lanes exists =
          Lanes::countFrom(b, b.lanes, at) < Lanes::of(b, b.lanes, columns);
      Value loaded = isWhole ? (row + at).load(b.lanes)
                             : (row + at).loadMasked(exists.get());
      Lanes wide = widen({b, loaded}, row.getElementType());
      vectors.push_back((isWhole ? wide : select(exists, wide, 1)).get());
    }
    return vectors;
  };
  // For the panels to come. The rows are too far apart for the CPU to guess.
  (row + b.tile.columns + cacheLineBytes / row.getElementBytes()).prefetch();
  return b.choose(
      columns == b.tile.columns, [&] { return load(true); },
      [&] { return load(false); });
}

Values
Codes::fold(CpuEmitter &b, Index rows, const Values &initial,
            function_ref<Values(Index, const Values &, Values)> body) const {
  int64_t rowBytes = getRowBytes(b, bits);
  Type type = scales.scale.first.getElementType();
  auto fields =
      llvm::map_to_vector(llvm::seq(b.tile.vectors), [&](int64_t vector) {
        return Field(b, bits, vector);
      });
  Index firstGroup = scales.firstRow / scales.group;
  Index endGroup = b.select(rows == 0, firstGroup,
                            ceilDiv(scales.firstRow + rows, scales.group));
  return b.fold(
      firstGroup, endGroup, 1, initial,
      [&](Index group, const Values &earlier) {
        Values scale = loadScales(b, scales.scale[group], columns);
        Values offset = loadScales(b, scales.offset[group], columns);
        Index start = group * scales.group - scales.firstRow;
        Index begin = max(start, 0), end = min(start + scales.group, rows);
        auto foldRows = [&](function_ref<Lanes(size_t, Lanes)>
                                dequantizeVector) {
          return b.fold(begin, end, 1, earlier, [&](Index row, Values carried) {
            Pointer codes = first + row * rowBytes;
            (codes + prefetchRows * rowBytes).prefetch();
            Values weights;
            for (auto [at, field] : llvm::enumerate(fields))
              weights.push_back(
                  dequantizeVector(at, field.loadBytes(b, codes)).get());
            return body(row, weights, std::move(carried));
          });
        };
        auto byRounding = [&] {
          return foldRows([&](size_t at, Lanes bytes) {
            return roundInPlace(dequantize(fields[at].extract(bytes),
                                           {b, scale[at]}, {b, offset[at]}),
                                type);
          });
        };
        if (type.isF32())
          return byRounding();

        SmallVector<QuickDequantizer> dequantizers;
        Lanes isExact = true;
        for (auto [field, factor, term] :
             llvm::zip_equal(fields, scale, offset)) {
          dequantizers.emplace_back(field, Lanes(b, factor), Lanes(b, term),
                                    type);
          isExact = isExact & QuickDequantizer::isExact({b, factor}, {b, term});
        }
        auto quickly = [&] {
          return foldRows([&](size_t at, Lanes bytes) {
            return dequantizers[at].dequantize(bytes);
          });
        };
        return b.choose(isExact.all(), quickly, byRounding);
      });
}

void Codes::dequantizeInto(CpuEmitter &b, Index rows,
                           Pointer dequantized) const {
  Values operands{rows.get(b), dequantized.get()};
  operands.append(toValues(b));
  b.callOutlined({.name = "dequantize_panel"}, operands, [&](ValueRange given) {
    Pointer panel = b.pointer(given[1], b.getF32Type());
    return withValues(b, given.drop_front(2))
        .fold(b, b.index(given[0]), {},
              [&](Index row, const Values &weights, const Values &) {
                Pointer to = panel + row * b.tile.columns;
                for (int64_t at = 0; at < b.tile.vectors; ++at)
                  (to + at * b.lanes).store(weights[at]);
                return Values();
              });
  });
}

Values Codes::toValues(CpuEmitter &b) const {
  return {first.get(),
          scales.scale.first.get(),
          scales.scale.stride.get(b),
          scales.offset.first.get(),
          scales.offset.stride.get(b),
          scales.group.get(b),
          scales.firstRow.get(b),
          columns.get(b)};
}

Codes Codes::withValues(CpuEmitter &b, ValueRange values) const {
  auto next = values.begin();
  auto index = [&] { return b.index(*next++); };
  auto floats = [&] {
    return b.pointer(*next++, scales.scale.first.getElementType());
  };
  return {bits,
          b.pointer(*next++, b.getI8Type()),
          {{floats(), index()}, {floats(), index()}, index(), index()},
          index()};
}

void emitDequantize(CpuEmitter &b, kernel::DequantizeOp op) {
  Scales scales = Scales::of(b, op);
  Weights weights(b.inspect(op.getW()), /*transposed=*/false);
  Rows out = b.inspect(op.getOut()).rows();
  b.parallel(weights.rows, weights.columns, [&](Index row, Index) {
    Index group = (scales.firstRow + row) / scales.group;
    Line codes = Line::strided(weights.first + row * weights.rowStride,
                               weights.columnStride);
    b.forEachVector(weights.columns, [&](Index column, int64_t lanes) {
      Lanes scale = loadWidened(b, scales.scale[group] + column, lanes);
      Lanes offset = loadWidened(b, scales.offset[group] + column, lanes);
      Lanes weight =
          dequantize({b, codes.load(b, column, lanes)}, scale, offset);
      (out[row] + column)
          .store(roundTo(weight, out.first.getElementType()).get());
    });
  });
}

//===----------------------------------------------------------------------===//
// Packing
//===----------------------------------------------------------------------===//

/// For 4 bits, that of the bytes.
static PanelLayout getLayout(CpuEmitter &b, int64_t bits) {
  return {b.getI8Type(), getRowBytes(b, bits), /*rowGroup=*/1};
}

void withCodes(CpuEmitter &b, const Weights &weights, Pointer packed,
               const Scales &scales, const Window &window, Pointer scratch,
               function_ref<void(const Codes &)> body) {
  Values found = b.choose(
      packed.isNull(),
      [&] {
        PanelLayout layout = getLayout(b, 8);
        packPanel(b, layout, weights, window.row, window.row + window.rows,
                  window.column, scratch);
        return Values{layout.getRows(scratch).get(), Index(8).get(b)};
      },
      [&] {
        Index bits = packed.loadIndex(), rowBytes = bits * window.columns / 8;
        Index panelBytes = weights.rows * rowBytes + MC2_PANEL_HEADER_BYTES;
        Pointer panel = packed + window.column / window.columns * panelBytes;
        return Values{
            (panel + MC2_PANEL_HEADER_BYTES + window.row * rowBytes).get(),
            bits.get(b)};
      });
  auto withBits = [&](int64_t bits) {
    body({bits,
          b.pointer(found[0], b.getI8Type()),
          {scales.scale.from(0, window.column),
           scales.offset.from(0, window.column), scales.group,
           scales.firstRow + window.row},
          min(weights.columns - window.column, window.columns)});
  };
  b.when(b.index(found[1]) == 4, [&] { withBits(4); }, [&] { withBits(8); });
}

/// Whether a panel of bytes holds one outside [-8, 7].
static Value needsBytes(CpuEmitter &b, Pointer panel, Index rows) {
  PanelLayout layout = getLayout(b, 8);
  Value none = b.splat(layout.columns, b.getI8IntegerAttr(0));
  Values seen = b.fold(0, rows, 1, none, [&](Index row, const Values &earlier) {
    Lanes codes(
        b, (layout.getRows(panel) + row * layout.columns).load(layout.columns));
    return Values{(Lanes(b, earlier[0]) | (codes + 8)).get()};
  });
  return (!Lanes(b, seen[0]).isBelowUnsigned(16)).any();
}

static void halvePanel(CpuEmitter &b, Pointer from, Pointer to, Index rows) {
  PanelLayout bytes = getLayout(b, 8), halves = getLayout(b, 4);
  b.loop(rows, [&](Index row) {
    Pointer codes = bytes.getRows(from) + row * bytes.columns;
    Lanes left(b, codes.load(halves.columns));
    Lanes right(b, (codes + halves.columns).load(halves.columns));
    (halves.getRows(to) + row * halves.columns)
        .store(((left & 15) | right << 4).get());
  });
}

void packCodes(CpuEmitter &b, const Weights &weights, Pointer packed) {
  PanelLayout bytes = getLayout(b, 8), halves = getLayout(b, 4);
  Index panels = ceilDiv(weights.columns, bytes.columns);
  Index panelBytes = bytes.getBytes(weights.rows), threads = b.threadCount();
  Index threadBytes = roundUp(panelBytes, cacheLineBytes);
  auto pack = [&](Index panel, Pointer to) {
    packPanel(b, bytes, weights, 0, weights.rows, panel * bytes.columns, to);
  };
  // A thread has room for a panel, in whose header it notes the bits it needs.
  b.withScratch(threads * threadBytes, [&](Pointer scratch) {
    b.loop(threads, [&](Index thread) {
      (scratch + thread * threadBytes).storeIndex(4);
    });
    b.parallel(panels, weights.rows, [&](Index panel, Index thread) {
      Pointer own = scratch + thread * threadBytes;
      b.when(own.loadIndex() == 4, [&] {
        pack(panel, own);
        b.when(needsBytes(b, own, weights.rows), [&] { own.storeIndex(8); });
      });
    });
    Index bits = b.index(b.fold(
        0, threads, 1, Index(4).get(b), [&](Index thread, const Values &most) {
          Index own = (scratch + thread * threadBytes).loadIndex();
          return Values{max(b.index(most[0]), own).get(b)};
        })[0]);
    b.parallel(panels, weights.rows, [&](Index panel, Index thread) {
      Pointer own = scratch + thread * threadBytes;
      pack(panel, b.select(bits == 4, own, packed + panel * panelBytes));
      b.when(bits == 4, [&] {
        halvePanel(b, own, packed + panel * halves.getBytes(weights.rows),
                   weights.rows);
      });
    });
    b.when(0 < panels, [&] { packed.storeIndex(bits); });
  });
}

} // namespace mc2::cpu
