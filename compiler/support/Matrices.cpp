#include "compiler/support/Matrices.h"

#include "compiler/support/ExactOps.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/IR/Matchers.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/Transforms/RegionUtils.h"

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

static Value skipViews(Value buffer) {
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

bool isInt8Dot(Region &step, Region &combine, TypedAttr init) {
  using namespace matchers;
  if (step.getNumArguments() != 3 || !matchPattern(init, m_Zero()))
    return false;
  auto yielded = [](Region &region) {
    return region.front().back().getOperand(0).getDefiningOp();
  };
  auto widened = [&](unsigned input) {
    return m_Op<arith::ExtSIOp>(m_Val(step.getArgument(input)));
  };
  return yielded(step) && yielded(combine) &&
         step.getArgument(0).getType().isInteger(8) &&
         step.getArgument(1).getType().isInteger(8) &&
         m_Op<arith::AddIOp>(m_Val(step.getArgument(2)),
                             m_Op<arith::MulIOp>(widened(0), widened(1)))
             .match(yielded(step)) &&
         m_Op<arith::AddIOp>(m_Val(combine.getArgument(0)),
                             m_Val(combine.getArgument(1)))
             .match(yielded(combine));
}

/// Whether `region` needs nothing from outside but constants.
static bool isClosed(Region &region) {
  SetVector<Value> captured;
  getUsedValuesDefinedAbove(region, captured);
  return isPlainArithmetic(region) && llvm::all_of(captured, [](Value value) {
           return matchPattern(value, m_Constant());
         });
}

bool isMatrixProduct(ReduceOp op) {
  SmallVector<Access> accesses = op.getAccesses();
  const Access &out = accesses.back();
  std::optional<unsigned> k = op.getReducedLoop();
  if (!k || !op.getTree() || op.getInputs().size() != 2 || out.rank() == 0 ||
      !isClosed(op.getStep()) || !isClosed(op.getCombine()))
    return false;
  unsigned n = out.map.getDimPosition(out.rank() - 1);
  auto holdsFloats = [](Value input) {
    return isa<FloatType>(getElementTypeOrSelf(input));
  };
  bool hasTiles = isa<FloatAttr>(op.getInit())
                      ? llvm::all_of(op.getInputs(), holdsFloats)
                      : isInt8Dot(op.getStep(), op.getCombine(), op.getInit());
  return hasTiles && accesses[0].endsWith(*k) && !accesses[0].axisOf(n) &&
         accesses[1].axisOf(*k) && accesses[1].axisOf(n) &&
         llvm::all_of(ArrayRef(accesses).drop_front(2),
                      [&](const Access &access) {
                        return access.endsWith(n) || !access.axisOf(n);
                      });
}

static std::optional<ReduceForm> matchInputs(ReduceOp op) {
  ArrayRef<AffineExpr> out = op.getOutMap().getResults();
  std::optional<unsigned> loop = op.getReducedLoop();
  if (!loop) {
    if (op.getInputs().size() == 1 && op.getMap(0) == op.getOutMap() &&
        isa<FloatType>(getElementTypeOrSelf(op.getInputs()[0])) &&
        isa<FloatAttr>(op.getInit()))
      return ReduceForm::RankSum;
    return std::nullopt;
  }
  if (!isMatrixProduct(op))
    return std::nullopt;
  AffineExpr k = getAffineDimExpr(*loop, op.getContext()), n = out.back();
  SmallVector<AffineExpr> lhs(out.drop_back());
  lhs.push_back(k);
  if (out.size() < 2 || op.getMap(0).getResults() != ArrayRef(lhs))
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
    if (indices != out && indices != out.take_back() && !isColumn(op, extra))
      form.reset();
  }
  return form;
}

bool isColumn(ReduceOp op, unsigned extra) {
  ArrayRef<AffineExpr> out = op.getOutMap().getResults();
  return out.size() == 2 &&
         op.getMap(op.getInputs().size() + extra).getResults() ==
             out.take_front();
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

bool feedsOnlyProducts(DecodeOp op) {
  Value weights = op.getResult() ? op.getResult() : op.getOut();
  if (!op.getResult() && !weights.getDefiningOp<memref::AllocOp>())
    return false;
  return llvm::all_of(weights.getUses(), [&](OpOperand &use) {
    Operation *user = use.getOwner();
    if (auto part = dyn_cast<ReducePartOp>(user))
      return &use == &part.getRhsMutable() && !part.getTransposed();
    if (auto whole = dyn_cast<ReduceOp>(user))
      return use.getOperandNumber() == 1 &&
             classify(whole) == ReduceForm::Product;
    return user == op || isa<ShapedDimOpInterface>(user);
  });
}

} // namespace mc2
