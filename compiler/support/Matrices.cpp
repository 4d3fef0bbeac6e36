#include "compiler/support/Matrices.h"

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

static std::optional<ReduceForm> matchInputs(ReduceOp op) {
  ArrayRef<AffineExpr> out = op.getOutMap().getResults();
  std::optional<unsigned> loop = op.getReducedLoop();
  if (!loop) {
    if (op.getInputs().size() == 1 && op.getMap(0) == op.getOutMap())
      return ReduceForm::RankSum;
    return std::nullopt;
  }
  AffineExpr k = getAffineDimExpr(*loop, op.getContext()), n = out.back();
  SmallVector<AffineExpr> lhs(out.drop_back());
  lhs.push_back(k);
  if (op.getInputs().size() != 2 || out.size() < 2 ||
      op.getMap(0).getResults() != ArrayRef(lhs))
    return std::nullopt;
  if (op.getMap(1).getResults() == ArrayRef({k, n}))
    return ReduceForm::Product;
  if (op.getMap(1).getResults() == ArrayRef({n, k}))
    return ReduceForm::TransposedProduct;
  return std::nullopt;
}

std::optional<ReduceForm> classify(ReduceOp op) {
  std::optional<ReduceForm> form = matchInputs(op);
  ArrayRef<AffineExpr> out = op.getOutMap().getResults();
  for (unsigned extra = 0; extra < op.getExtras().size(); ++extra) {
    ArrayRef<AffineExpr> indices =
        op.getMap(op.getInputs().size() + extra).getResults();
    if (indices != out && indices != out.take_back())
      form.reset();
  }
  if (!form) {
    op.emitOpError() << "cannot be lowered: its maps, " << op.getMaps()
                     << ", are neither a matrix product nor a sum over ranks";
    return std::nullopt;
  }
  if (form == ReduceForm::RankSum && op.getOrder().getLeaf() != 1) {
    op.emitOpError() << "sums over ranks, so its leaf must be 1, not "
                     << op.getOrder().getLeaf();
    return std::nullopt;
  }
  return form;
}

} // namespace mc2
