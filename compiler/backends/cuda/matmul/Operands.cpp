#include "compiler/backends/cuda/matmul/Operands.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace mlir;

namespace mc2::cuda {

static Chunks chunksOf(const Weights &matrix) {
  return Chunks::of(matrix.first, matrix.columnStride, matrix.rowStride,
                    chunkTermsFor(matrix.first.getElementType()));
}

static void pack(CudaEmitter &b, const Strided &stack, bool transposed,
                 Pointer bytes) {
  Index matrices = stack.sizes.size() == 3 ? stack.sizes.front() : 1;
  b.loop(matrices, [&](Index matrix) {
    Weights given = Weights::of(stack, matrix, transposed);
    Chunks from = chunksOf(given);
    Chunks to = Chunks::packed(bytes, from.getElementType(),
                               ceilDiv(given.rows, from.terms), from.terms);
    to.first =
        to.first + matrix * ceilDiv(given.columns, panelLines) * to.panelStride;
    // Without terms, a panel has no room for a chunk.
    fillChunks(b, "pack", to, b.select(given.rows == 0, 0, given.columns),
               given.rows, [&](Index column, Index row) {
                 return Lanes(b, from.element(column, row).load(1));
               });
  });
}

static Chunks givenWeights(CudaEmitter &b, kernel::MatmulOp op) {
  return chunksOf(Weights::of(b.inspect(op.getRhs()),
                              op.getMatrix() ? b.index(op.getMatrix()) : 0,
                              op.getTransposed()));
}

Operands::Operands(const Problem &problem)
    : weights(givenWeights(problem.b, problem.op)), problem(problem),
      b(problem.b), chunks(max(ceilDiv(problem.terms, weights.terms), 1)) {
  kernel::MatmulOp op = problem.op;
  Pointer bytes = findPacked(b, op, {panelLines, weights.terms},
                             [&](const Strided &stack, Pointer to) {
                               pack(b, stack, op.getTransposed(), to);
                             });
  Value isInPlace = isUsableInPlace(weights), hasTerms = 0 < problem.terms;
  areWeightsAligned =
      arith::SelectOp::create(b, bytes.isNull(), isInPlace, hasTerms);
  weights = Chunks::select(
      b, bytes.isNull(), weights,
      Chunks::packed(bytes, weights.getElementType(), chunks, weights.terms));

  Index first =
      op.getFirstColumn() ? b.index(op.getFirstColumn()) : b.materialize(0);
  weights.first = weights.line(first);
  if (op.getScale()) {
    Scales all = Scales::of(b, op);
    scales = {all.scale.from(b.materialize(0), first),
              all.offset.from(b.materialize(0), first), all.group,
              all.firstRow};
  }
}

Value Operands::isUsableInPlace(const Chunks &matrix) const {
  Value hasWholeChunks = chunks * matrix.terms == problem.terms;
  Value isUsable = b.both(matrix.isAligned(b), hasWholeChunks);
  // The copy engine takes no lines that overlap or run backwards.
  return problem.op.getTensorCores()
             ? b.both(isUsable, problem.terms <= matrix.lineStride)
             : isUsable;
}

void Operands::withCopyOfX(bool gathers, Use use) const {
  Strided lhs = b.inspect(problem.op.getLhs());
  Index one = b.materialize(1), pitch = chunks * weights.terms;
  Chunks own = Chunks::of(lhs.first, lhs.strides[0], one, weights.terms);
  Index rows =
      gathers ? problem.rows : b.select(isUsableInPlace(own), 0, lhs.sizes[0]);
  b.withScratch(rows * pitch * lhs.first.getElementBytes(), [&](Pointer room) {
    Chunks copy =
        Chunks::of(room.as(own.getElementType()), pitch, one, weights.terms);
    b.when(0 < rows, [&] {
      fillChunks(b, "align_rows", copy, rows, problem.terms,
                 [&](Index row, Index term) {
                   Index source = gathers ? problem.sourceRow(row) : row;
                   return Lanes(b, (lhs.rows()[source] + term).load(1));
                 });
    });
    use(Chunks::select(b, 0 < rows, copy, own));
  });
}

void Operands::withAlignedX(Use use) const {
  withCopyOfX(/*gathers=*/false, use);
}

void Operands::withGatheredX(Use use) const {
  withCopyOfX(problem.hasSourceRows(), use);
}

void Operands::withAlignedWeights(Use use) const {
  Type element =
      scales ? scales->scale.first.getElementType() : weights.getElementType();
  // The copy engine reads whole panels, so the last column fills the last one.
  Index panels = ceilDiv(problem.columns, panelLines);
  if (!scales)
    panels = b.select(areWeightsAligned, 0, panels);
  Chunks layout =
      Chunks::packed(b.null(b.getI8Type()), element, chunks, weights.terms);
  Index bytes = panels * layout.panelStride * layout.first.getElementBytes();
  b.withScratch(bytes, [&](Pointer room) {
    Chunks copy = Chunks::packed(room, element, chunks, weights.terms);
    b.when(0 < panels, [&] {
      fillChunks(b, "align_weights", copy, panels * panelLines, problem.terms,
                 [&](Index line, Index row) {
                   Index column = min(line, problem.columns - 1);
                   Lanes own(b, weights.element(column, row).load(1));
                   return scales
                              ? dequantizeWeight(b, own, *scales, row, column)
                              : own;
                 });
    });
    use(scales ? copy : Chunks::select(b, areWeightsAligned, weights, copy));
  });
}

} // namespace mc2::cuda
