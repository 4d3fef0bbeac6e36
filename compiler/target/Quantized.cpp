#include "compiler/target/Quantized.h"

#include "compiler/target/Elementwise.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

#include <bit>

using namespace mlir;

namespace mc2 {

/// Beyond any number of rows, and yet safe to add to.
static constexpr int64_t endlessGroup = int64_t{1} << 60;
/// Two steps: less does not cover the latency of memory.
static constexpr int64_t prefetchRows = int64_t{2} * MC2_MAX_STEP;

static Index toIndex(CpuEmitter &b, Value integer) {
  return b.index(arith::IndexCastOp::create(b, b.getIndexType(), integer));
}

Scales Scales::of(CpuEmitter &b, DecodeOp op) {
  Rows scale = b.inspect(op.getScale()).rows();
  Rows offset = b.inspect(op.getOffset()).rows();
  Index given = toIndex(b, op.getGroup());
  Index group = b.select(given == 0, endlessGroup, min(given, endlessGroup));
  return {scale, offset, group, toIndex(b, op.getFirstRow())};
}

void requireScalesFit(CpuEmitter &b, DecodeOp op) {
  Index group = toIndex(b, op.getGroup()), first = toIndex(b, op.getFirstRow());
  Index rows = b.dim(op.getW(), 0), groups = b.dim(op.getScale(), 0);
  b.require(0 <= group, "group is %d, but must not be negative", {group});
  Value hasBegun = 0 <= first;
  b.require(b.both(hasBegun, first < endlessGroup / 2),
            "first_row is %d, which is no row", {first});
  b.require(b.select(group == 0, groups, 1) == 1,
            "scale has %d rows, so group must say how many rows of w share one",
            {groups});
  Index needed =
      b.select(rows == 0, 0, ceilDiv(first + rows, Scales::of(b, op).group));
  b.require(needed <= groups,
            "%d rows of w in groups of %d need %d rows of scale, but it has %d",
            {first + rows, group, needed, groups});
}

//===----------------------------------------------------------------------===//
// Decoding
//===----------------------------------------------------------------------===//

/// Before its rounding.
static Lanes decode(const Lanes &codes, const Lanes &scale,
                    const Lanes &offset) {
  return (codes.to(scale.getElementType()) + offset) * scale;
}

/// Rounds a decoded weight to `type`, and leaves it an f32.
static Lanes roundInPlace(const Lanes &weight, Type type) {
  if (type.isF32())
    return weight;
  if (type.isF16())
    return widen(roundTo(weight, type), type);
  // A NaN here has at most a bf16's payload, so no carry can reach it.
  Lanes bits = weight.bits();
  return ((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000).asFloat();
}

static int64_t getRowBytes(const CpuTarget &target, int64_t bits) {
  return target.panelColumns() * bits / 8;
}

namespace {

/// Where the codes of one vector of a row are.
struct Field {
  Field(const CpuTarget &target, int64_t bits, int64_t vector)
      : byte(vector * target.lanes % getRowBytes(target, bits)),
        shift(vector * target.lanes == byte ? 0 : bits), bits(bits) {}

  /// Each byte as an i32, without a sign.
  Lanes loadBytes(CpuEmitter &b, Pointer row) const {
    return Lanes(b, (row + byte).load(b.getTarget().lanes)).toUnsigned(32);
  }
  Lanes extract(const Lanes &bytes) const {
    return (bytes << (32 - bits - shift)).shiftSigned(32 - bits);
  }

  int64_t byte, shift, bits;
};

/// Decodes usual weights in four operations. A code goes into the mantissa of a
/// float whose size makes its lowest bit count 1. Veltkamp's splitting rounds:
/// with d the bits that f32 has beyond the type, w * (2^d + 1) has its last
/// place where the type's w has, and taking w * 2^d away again is exact.
class QuickDecoder {
public:
  QuickDecoder(const Field &field, const Lanes &scale, const Lanes &offset,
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
  Lanes decode(const Lanes &bytes) const {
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
  const CpuTarget &target = b.getTarget();
  auto load = [&](bool isWhole) {
    Values vectors;
    for (int64_t at = 0; at < target.panelColumns(); at += target.lanes) {
      Lanes exists = Lanes::countFrom(b, target.lanes, at) <
                     Lanes::of(b, target.lanes, columns);
      Value loaded = isWhole ? (row + at).load(target.lanes)
                             : (row + at).loadMasked(exists.get());
      Lanes wide = widen({b, loaded}, row.getElementType());
      vectors.push_back((isWhole ? wide : select(exists, wide, 1)).get());
    }
    return vectors;
  };
  // For the panels to come. The rows are too far apart for the CPU to guess.
  (row + target.panelColumns() + cacheLineBytes / row.getElementBytes())
      .prefetch();
  return b.choose(
      columns == target.panelColumns(), [&] { return load(true); },
      [&] { return load(false); });
}

Values
Codes::fold(CpuEmitter &b, Index rows, const Values &initial,
            function_ref<Values(Index, const Values &, Values)> body) const {
  int64_t rowBytes = getRowBytes(b.getTarget(), bits);
  Type type = scales.scale.first.getElementType();
  auto fields = llvm::map_to_vector(
      llvm::seq(b.getTarget().tileVectors),
      [&](int64_t vector) { return Field(b.getTarget(), bits, vector); });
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
        auto foldRows = [&](function_ref<Lanes(size_t, Lanes)> decodeVector) {
          return b.fold(begin, end, 1, earlier, [&](Index row, Values carried) {
            Pointer codes = first + row * rowBytes;
            (codes + prefetchRows * rowBytes).prefetch();
            Values weights;
            for (auto [at, field] : llvm::enumerate(fields))
              weights.push_back(
                  decodeVector(at, field.loadBytes(b, codes)).get());
            return body(row, weights, std::move(carried));
          });
        };
        auto byRounding = [&] {
          return foldRows([&](size_t at, Lanes bytes) {
            return roundInPlace(decode(fields[at].extract(bytes),
                                       {b, scale[at]}, {b, offset[at]}),
                                type);
          });
        };
        if (type.isF32() || !b.getTarget().hasFma)
          return byRounding();

        SmallVector<QuickDecoder> decoders;
        Lanes isExact = true;
        for (auto [field, factor, term] :
             llvm::zip_equal(fields, scale, offset)) {
          decoders.emplace_back(field, Lanes(b, factor), Lanes(b, term), type);
          isExact = isExact & QuickDecoder::isExact({b, factor}, {b, term});
        }
        auto quickly = [&] {
          return foldRows([&](size_t at, Lanes bytes) {
            return decoders[at].decode(bytes);
          });
        };
        return b.choose(isExact.all(), quickly, byRounding);
      });
}

void Codes::decodeInto(CpuEmitter &b, Index rows, Pointer decoded) const {
  Values operands{rows.get(b), decoded.get()};
  operands.append(toValues(b));
  b.callOutlined({.name = "decode_panel"}, operands, [&](ValueRange given) {
    const CpuTarget &target = b.getTarget();
    Pointer panel = b.pointer(given[1], b.getF32Type());
    return withValues(b, given.drop_front(2))
        .fold(b, b.index(given[0]), {},
              [&](Index row, const Values &weights, const Values &) {
                Pointer to = panel + row * target.panelColumns();
                for (int64_t at = 0; at < target.tileVectors; ++at)
                  (to + at * target.lanes).store(weights[at]);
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

void emitDecoding(CpuEmitter &b, DecodeOp op) {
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
      Lanes weight = decode({b, codes.load(b, column, lanes)}, scale, offset);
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
  return {b.getI8Type(), getRowBytes(b.getTarget(), bits), /*rowGroup=*/1};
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

static void packCodes(CpuEmitter &b, const Weights &weights, Pointer packed) {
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

StringAttr defineCodePacker(CpuEmitter &b, StringRef name, MemRefType type) {
  Type bytes = MemRefType::get({ShapedType::kDynamic}, b.getI8Type());
  return b.define(
      {.name = name, .isPublic = true}, {type, bytes}, [&](ValueRange buffers) {
        Weights weights(b.inspect(buffers[0]), /*transposed=*/false);
        packCodes(b, weights, b.inspect(buffers[1]).first);
        return Values();
      });
}

} // namespace mc2
