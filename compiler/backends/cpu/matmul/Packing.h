// The layouts in which register tiles read their operands, and code that copies
// operands into them.
#ifndef MC2_COMPILER_BACKENDS_CPU_MATMUL_PACKING_H
#define MC2_COMPILER_BACKENDS_CPU_MATMUL_PACKING_H

#include "compiler/backends/common/Weights.h"
#include "compiler/backends/cpu/CpuEmitter.h"

#include "abi/kernel_abi.h"

namespace mc2::cpu {

/// Weights are cut into panels as wide as a tile, padded with zeros. A panel is
/// a header, and then its rows. For the bf16 dot product, rows are interleaved
/// in pairs, the odd one first, and the header holds their ExponentFloor. For
/// products of int8, they are interleaved in fours; see Int8.h.
///
/// No part of this depends on a plan: weights are packed once, whatever the
/// order and the split.
struct PanelLayout {
  mlir::Type element;
  int64_t columns;
  /// How many rows are interleaved.
  int64_t rowGroup;

  bool isPaired() const { return rowGroup == 2; }
  bool hasQuads() const { return rowGroup == 4; }
  int64_t getElementBytes() const {
    return element.getIntOrFloatBitWidth() / 8;
  }
  Index getBytes(Index rows) const {
    return roundUp(rows, rowGroup) * (columns * getElementBytes()) +
           MC2_PANEL_HEADER_BYTES;
  }
  /// The first row of the panel that starts at the byte address `panel`.
  Pointer getRows(Pointer panel) const {
    return (panel + MC2_PANEL_HEADER_BYTES).as(element);
  }
  /// One element of a packed matrix of floats that has `rows` rows.
  Pointer getElement(Pointer packed, Index rows, Index row,
                     Index column) const {
    Index group = row / rowGroup * columns + column % columns;
    return getRows(packed + column / columns * getBytes(rows)) +
           group * rowGroup + (rowGroup - 1 - row % rowGroup);
  }
};

/// Packs rows [begin, end) of the panel at `column` into `panel`. With each
/// element that it reads, it prefetches the one that is `ahead` elements
/// further.
void packPanel(CpuEmitter &b, const PanelLayout &layout, const Weights &weights,
               Index begin, Index end, Index column, Pointer panel,
               Index ahead = 0);

/// Copies rows [begin, end) of packed 16-bit floats, which count from the start
/// of a row group, into rows of f32.
void widenPanel(CpuEmitter &b, const PanelLayout &layout, Pointer rows,
                Index begin, Index end, Pointer widened);

/// One vector of a row of packed floats, in f32.
mlir::Value loadPacked(CpuEmitter &b, const PanelLayout &layout, Pointer rows,
                       Index row, int64_t column);

/// Packs a matrix, or a stack of them one after the other.
void packWeights(CpuEmitter &b, const PanelLayout &layout, const Strided &stack,
                 bool transposed, Pointer packed);

/// Rows of the left operand, which may be picked by a table.
struct LhsRows {
  Rows rows;
  /// The number of each row, unless they are consecutive.
  std::optional<Pointer> table;
  Index count;

  Pointer operator[](Index position) const {
    return rows[table ? (*table + position).loadIndex() : position];
  }
  LhsRows slice(Index first, Index length) const {
    if (table)
      return {rows, *table + first, length};
    return {rows.from(first), std::nullopt, length};
  }
};

/// The left operand is packed step by step. These are the 32-bit words from one
/// row of a step to the next: a step's terms, widened, or its pairs, which at
/// odd ends hold a zero, in whole vectors.
inline constexpr int64_t widenedPitch = MC2_MAX_STEP;
inline constexpr int64_t pairedPitch = MC2_MAX_STEP / 2 + 16;

/// Packs terms [begin, end) of each row as f32.
void packWidened(CpuEmitter &b, const LhsRows &lhs, Index begin, Index end,
                 Pointer packed);

/// Packs them as the pairs that match paired panels. Returns their
/// ExponentFloor.
Index packPaired(CpuEmitter &b, const LhsRows &lhs, Index begin, Index end,
                 Pointer packed);

} // namespace mc2::cpu

#endif // MC2_COMPILER_BACKENDS_CPU_MATMUL_PACKING_H
