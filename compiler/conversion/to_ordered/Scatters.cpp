// torch-mlir writes every scatter as one list of updates, each with all of its
// coordinates. The proof could not follow a request through such a list, so the
// rows of a `torch.scatter` are recovered from it.

#include "compiler/conversion/to_ordered/LinalgNest.h"
#include "compiler/conversion/to_ordered/TorchOps.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::arith;

namespace mc2 {

namespace {

/// The operands of a `torch.scatter`.
struct AlongAxis {
  Value updates, indices;
  int64_t axis;
  /// The sizes by which the list's position is taken apart.
  Sizes divisors;
};

} // namespace

static ArrayRef<int64_t> shapeOf(Value tensor) {
  return cast<ShapedType>(tensor.getType()).getShape();
}

static Value createScatter(TensorBuilder &b, tm::ScatterOp op, Value original,
                           Value updates, Value indices) {
  Type element = getElementTypeOrSelf(original);
  Value out = b.empty(b.sizesOf(original), element);
  auto scatter =
      ScatterOp::create(b, out.getType(), original, updates, indices, out);
  return succeeded(pinCombiner(b, op.getRegion(), element, scatter.getBody()))
             ? scatter.getResult()
             : nullptr;
}

/// Returns the scalar that `list` yields for each element of `tensor`, or null.
static Value findElement(linalg::GenericOp list, Value tensor) {
  while (auto cast = tensor.getDefiningOp<tensor::CastOp>())
    tensor = cast.getSource();
  if (tensor.getDefiningOp() != list)
    return nullptr;
  Value element = list.getBody()->back().getOperand(
      cast<OpResult>(tensor).getResultNumber());
  auto widening = element.getDefiningOp<IndexCastOp>();
  return widening && widening.getType().isInteger(64) ? widening.getIn()
                                                      : element;
}

/// The columns of `indices`, if each was written by a slice of its own.
static Values findColumns(Value indices) {
  Values columns(shapeOf(indices).back());
  if (columns.size() == 1)
    return {indices};
  for (size_t column = columns.size(); column--;) {
    auto write = indices.getDefiningOp<tensor::InsertSliceOp>();
    if (!write || !isZeroInteger(write.getMixedOffsets()[0]) ||
        !isConstantIntValue(write.getMixedOffsets()[1],
                            static_cast<int64_t>(column)) ||
        !areAllConstantIntValue(write.getMixedStrides(), 1))
      return {};
    columns[column] = write.getSource();
    indices = write.getDest();
  }
  return columns;
}

/// If `positions` are the digits of the list's own position, returns their
/// bases.
static std::optional<Sizes> findDivisors(linalg::GenericOp list,
                                         ValueRange positions) {
  Sizes divisors(positions.size(), Builder(list).getIndexAttr(1));
  RemSIOp lower;
  for (size_t axis = positions.size(); axis--;) {
    if (isZeroInteger(positions[axis]))
      continue;
    auto digit = positions[axis].getDefiningOp<RemSIOp>();
    if (!digit || digit.getRhs().getParentBlock() == list.getBody())
      return std::nullopt;
    auto rest = digit.getLhs().getDefiningOp<DivSIOp>();
    if (lower ? !rest || !llvm::equal(rest->getOperands(), lower->getOperands())
              : !digit.getLhs().getDefiningOp<linalg::IndexOp>())
      return std::nullopt;
    divisors[axis] = digit.getRhs();
    lower = digit;
  }
  return divisors;
}

static std::optional<AlongAxis> matchAlongAxis(tm::ScatterOp op) {
  int64_t rank = rankOf(op.getOriginal());
  auto list = op.getUpdates().getDefiningOp<linalg::GenericOp>();
  Values columns = findColumns(op.getIndices());
  if (!list || list.getNumLoops() != 1 || list.getNumReductionLoops() != 0 ||
      std::ssize(columns) != rank || !llvm::is_sorted(op.getDimensionMap()))
    return std::nullopt;
  auto update =
      findElement(list, op.getUpdates()).getDefiningOp<tensor::ExtractOp>();
  if (!update || std::ssize(update.getIndices()) != rank)
    return std::nullopt;
  std::optional<Sizes> divisors = findDivisors(list, update.getIndices());
  if (!divisors)
    return std::nullopt;

  AlongAxis found{update.getTensor(), nullptr, 0, *divisors};
  for (auto [axis, column, position] :
       llvm::enumerate(columns, update.getIndices())) {
    Value index = findElement(list, column);
    if (index && isEqualConstantIntOrValue(index, position))
      continue;
    auto lookup = index ? index.getDefiningOp<tensor::ExtractOp>() : nullptr;
    if (found.indices || !lookup || !lookup.getType().isInteger(64) ||
        !llvm::equal(lookup.getIndices(), update.getIndices()))
      return std::nullopt;
    found.indices = lookup.getTensor();
    found.axis = static_cast<int64_t>(axis);
  }
  if (!found.indices)
    return std::nullopt;
  // PyTorch allows indices for only the first rows.
  for (auto [axis, own, whole] :
       llvm::enumerate(shapeOf(found.indices), shapeOf(op.getOriginal())))
    if (std::cmp_not_equal(axis, found.axis) &&
        failed(verifyCompatibleDims({own, whole})))
      return std::nullopt;
  return found;
}

static Value orderAlongAxis(TensorBuilder &b, tm::ScatterOp op,
                            const AlongAxis &found) {
  int64_t rank = rankOf(found.indices);
  Index count = 1;
  Sizes sizes = b.sizesOf(found.indices);
  for (int64_t axis = 0; axis < rank; ++axis) {
    Index size = b.index(b.createOrFold<tensor::DimOp>(found.indices, axis));
    Index divisor = b.index(
        getValueOrCreateConstantIndexOp(b, b.getLoc(), found.divisors[axis]));
    b.require(size == divisor, "the indices have the size %d, but need %d",
              {size, divisor});
    count = count * size;
    // The updates' own size keeps their requests apart, and the op ties it.
    if (axis != found.axis &&
        ShapedType::isDynamic(shapeOf(found.updates)[axis]))
      sizes[axis] = b.sizesOf(found.updates)[axis];
  }
  Index length = b.index(b.createOrFold<tensor::DimOp>(op.getUpdates(), 0));
  b.require(length == count, "there are %d updates, but %d indices",
            {length, count});
  Value updates = b.createOrFold<tensor::ExtractSliceOp>(
      found.updates, Sizes(rank, b.getIndexAttr(0)), sizes,
      Sizes(rank, b.getIndexAttr(1)));
  Loops order = withLast(rank, found.axis);
  Value original = b.permute(op.getOriginal(), order),
        indices = b.permute(found.indices, order);
  Value rows =
      createScatter(b, op, original, b.permute(updates, order), indices);
  return rows ? b.unpermute(rows, order) : nullptr;
}

/// The dimensions that `indices` names become one row, for each position in the
/// others.
static Value orderList(TensorBuilder &b, tm::ScatterOp op) {
  int64_t rank = rankOf(op.getOriginal()),
          trailing = rankOf(op.getUpdates()) - 1;
  Loops named = llvm::to_vector_of<unsigned>(op.getDimensionMap()), others;
  Value updates = op.getUpdates();
  for (int64_t axis = rank; axis--;) {
    int64_t own = axis - (rank - trailing) + 1;
    bool isNamed = llvm::is_contained(named, axis);
    if (own > 0 ? isNamed && shapeOf(updates)[own] != 1 : !isNamed) {
      op.emitOpError() << "must update one index of dimension " << axis
                       << ", or all";
      return nullptr;
    }
    if (!isNamed)
      others.insert(others.begin(), axis);
    else if (own > 0)
      updates = b.split(updates, own, {});
  }
  int64_t last = std::ssize(others);
  updates = b.permute(updates, withLast(last + 1, 0));
  Loops order = concat(others, named);
  Value original = b.permute(op.getOriginal(), order);
  Sizes sizes = b.sizesOf(original);
  sizes.erase(sizes.begin(), sizes.begin() + last);

  SmallVector<Access> columns;
  for (int64_t column = 0; column < std::ssize(named); ++column) {
    Value slice = tensor::ExtractSliceOp::create(
        b, op.getIndices(), Sizes{b.getIndexAttr(0), b.getIndexAttr(column)},
        Sizes{b.sizesOf(op.getIndices()).front(), b.getIndexAttr(1)},
        Sizes(2, b.getIndexAttr(1)));
    columns.push_back(b.access(b.split(slice, 1, {}), last + 1,
                               {static_cast<unsigned>(last)}));
  }
  Value places =
      b.map(columns, b.sizesOf(updates), b.getI64Type(),
            [&](ValueRange indices) -> Value {
              Index place = 0, fault = 0;
              for (auto [given, extent] : llvm::zip_equal(indices, sizes)) {
                Index index =
                    b.index(IndexCastOp::create(b, b.getIndexType(), given));
                Index size = b.index(
                    getValueOrCreateConstantIndexOp(b, b.getLoc(), extent));
                place = place * size + index;
                fault = b.select(b.both(0 <= index, index < size), fault, -1);
              }
              // An index that is out of bounds must not reach a neighbour's
              // element.
              if (indices.size() > 1)
                place = b.select(fault == 0, place, fault);
              return IndexCastOp::create(b, b.getI64Type(), place.get(b));
            });
  Value rows = createScatter(b, op, b.merge(original, last, std::ssize(named)),
                             updates, places);
  return rows ? b.unpermute(b.split(rows, last, sizes), order) : nullptr;
}

Value orderScatter(TensorBuilder &b, tm::ScatterOp op) {
  ArrayRef<int64_t> named = op.getDimensionMap();
  int64_t rank = rankOf(op.getOriginal()), own = rankOf(op.getUpdates());
  if (named.empty() || rankOf(op.getIndices()) != 2 || own < 1 ||
      own > rank + 1 || !getElementTypeOrSelf(op.getIndices()).isInteger() ||
      shapeOf(op.getIndices()).back() != std::ssize(named) ||
      llvm::any_of(named, [&](int64_t axis) {
        return axis < 0 || axis >= rank || llvm::count(named, axis) != 1;
      })) {
    op.emitOpError("needs a row of integers for each update, with one for each "
                   "of the distinct dimensions in its dimension_map");
    return nullptr;
  }
  std::optional<AlongAxis> found = matchAlongAxis(op);
  return found ? orderAlongAxis(b, op, *found) : orderList(b, op);
}

} // namespace mc2
