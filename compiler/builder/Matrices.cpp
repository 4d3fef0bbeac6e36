#include "compiler/builder/Matrices.h"

#include "abi/kernel_abi.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"

using namespace mlir;

namespace mc2 {

MemRefType getRowsType(Type element, int64_t rank) {
  SmallVector<int64_t> sizes(rank, ShapedType::kDynamic), strides = sizes;
  strides.back() = 1;
  return MemRefType::get(
      sizes, element, StridedLayoutAttr::get(element.getContext(), 0, strides));
}

Value asMatrix(Emitter &b, Value buffer, bool vectorIsColumn) {
  int64_t rank = cast<MemRefType>(buffer.getType()).getRank();
  if (rank == 2)
    return buffer;
  auto layout = memref::ExtractStridedMetadataOp::create(b, buffer);
  Index rows = 1, columns = b.dim(buffer, rank - 1), rowStride = 1;
  for (int64_t axis = 0; axis + 1 < rank; ++axis) {
    rows = rows * b.dim(buffer, axis);
    rowStride = b.index(layout.getStrides()[axis]);
  }
  if (rank == 1 && vectorIsColumn)
    std::swap(rows, columns);
  SmallVector<OpFoldResult> sizes{rows.get(b), columns.get(b)};
  SmallVector<OpFoldResult> strides{rowStride.get(b), b.getIndexAttr(1)};
  return memref::ReinterpretCastOp::create(b, layout.getBaseBuffer(),
                                           layout.getConstifiedMixedOffset(),
                                           sizes, strides);
}

Value subview(Emitter &b, Value matrix, const Window &window) {
  SmallVector<OpFoldResult> offsets{window.column.getFolded(b)};
  SmallVector<OpFoldResult> sizes{window.columns.getFolded(b)};
  if (cast<MemRefType>(matrix.getType()).getRank() == 2) {
    offsets.insert(offsets.begin(), window.row.getFolded(b));
    sizes.insert(sizes.begin(), window.rows.getFolded(b));
  }
  SmallVector<OpFoldResult> strides(sizes.size(), b.getIndexAttr(1));
  return memref::SubViewOp::create(b, matrix, offsets, sizes, strides);
}

Value selectRows(Emitter &b, Value buffer, Index row, Index rows) {
  SmallVector<OpFoldResult> sizes =
      memref::getMixedSizes(b, b.getLoc(), buffer);
  SmallVector<OpFoldResult> offsets(sizes.size(), b.getIndexAttr(0)),
      strides(sizes.size(), b.getIndexAttr(1));
  offsets.front() = row.get(b);
  sizes.front() = rows.get(b);
  return memref::SubViewOp::create(b, buffer, offsets, sizes, strides);
}

Value skipViews(Value buffer) {
  while (auto view = buffer.getDefiningOp<ViewLikeOpInterface>())
    buffer = view.getViewSource();
  return buffer;
}

int countUsesOfMemory(Operation *op, Value buffer) {
  int uses = 0;
  op->walk([&](Operation *user) {
    for (Value operand : user->getOperands())
      uses += skipViews(operand) == skipViews(buffer);
  });
  return uses;
}

bool isColumn(Value extra) {
  ArrayRef<int64_t> shape = cast<MemRefType>(extra.getType()).getShape();
  return shape.size() == 2 && shape.back() == 1;
}

static Value asColumn(Emitter &b, Value vector) {
  auto layout = memref::ExtractStridedMetadataOp::create(b, vector);
  SmallVector<OpFoldResult> sizes{layout.getSizes()[0], b.getIndexAttr(1)};
  SmallVector<OpFoldResult> strides{layout.getStrides()[0], b.getIndexAttr(1)};
  return memref::ReinterpretCastOp::create(b, layout.getBaseBuffer(),
                                           layout.getConstifiedMixedOffset(),
                                           sizes, strides);
}

Values extrasAsMatrices(Emitter &b, ReduceOp op, bool vectorIsColumn) {
  Values extras = op.getExtras();
  for (auto [index, extra] : llvm::enumerate(extras))
    if (isColumn(op, index))
      extra = asColumn(b, extra);
    else if (op.getMap(op.getInputs().size() + index) == op.getOutMap())
      extra = asMatrix(b, extra, vectorIsColumn);
  return extras;
}

void requireExactInt8Sum(Emitter &b, Index terms) {
  b.require(terms <= MC2_MAX_INT8_TERMS,
            "K is %d, but a sum of more than %d products of int8 could "
            "overflow an int32",
            {terms, MC2_MAX_INT8_TERMS});
}

} // namespace mc2
