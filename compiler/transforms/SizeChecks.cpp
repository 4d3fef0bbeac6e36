#include "compiler/transforms/SizeChecks.h"

#include "compiler/builder/Emitter.h"
#include "dialects/mc2/Ops.h"
#include "dialects/mc2/ScalarOps.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;

namespace mc2 {

namespace {

class SizeChecks {
public:
  SizeChecks(func::FuncOp function, const SizeAnalysis &sizes,
             ArrayRef<Boundary> boundaries);
  void visit(Operation *op);

private:
  struct Source {
    Value size;
    /// For messages.
    std::string name = "the size that other ops need";
  };

  SmallVector<unsigned> shapeOf(Value tensor) const {
    return llvm::map_to_vector(
        llvm::seq(cast<ShapedType>(tensor.getType()).getRank()),
        [&](int64_t axis) { return sizes.dimensionOf(tensor, axis); });
  }
  Index index(OpFoldResult size);
  Index sizeOf(Value tensor, int64_t axis);
  /// `size` has been computed for the class `dimension`.
  void offer(unsigned dimension, Index size);
  void checkRange(Value tensor, int64_t axis, Index offset, Index count,
                  Index stride);
  void checkShape(ArrayRef<OpFoldResult> shape);
  void checkOperands(Operation *op);

  Emitter b;
  const SizeAnalysis &sizes;
  SmallVector<Source> sources;
  /// Those of the caller's tensors, which the runtime has checked.
  SmallVector<SmallVector<unsigned>> knownShapes;
};

} // namespace

SizeChecks::SizeChecks(func::FuncOp function, const SizeAnalysis &sizes,
                       ArrayRef<Boundary> boundaries)
    : b(&function.front().front()), sizes(sizes),
      sources(sizes.getDimensions().size()) {
  for (auto [source, dimension] :
       llvm::zip_equal(sources, sizes.getDimensions()))
    if (dimension.size)
      source.size = Index(*dimension.size).get(b);
  for (const Boundary &boundary : boundaries)
    knownShapes.push_back(shapeOf(boundary.tensor));
  for (const auto &[name, tensor, buffer] : boundaries)
    for (int64_t axis = 0; axis < cast<MemRefType>(buffer.getType()).getRank();
         ++axis)
      if (Source &source = sources[sizes.dimensionOf(tensor, axis)];
          !source.size)
        source = {b.dim(buffer, axis).get(b),
                  "dimension " + std::to_string(axis) + " of " + name};
}

Index SizeChecks::index(OpFoldResult size) {
  if (std::optional<int64_t> constant = getConstantIntValue(size))
    return b.index(Index(*constant).get(b));
  Value value = cast<Value>(size);
  return b.index(value.getType().isIndex()
                     ? value
                     : arith::IndexCastOp::create(b, b.getIndexType(), value));
}

Index SizeChecks::sizeOf(Value tensor, int64_t axis) {
  return b.index(b.createOrFold<tensor::DimOp>(tensor, axis));
}

void SizeChecks::offer(unsigned dimension, Index size) {
  Source &source = sources[dimension];
  if (!source.size)
    source.size = size.get(b);
  else
    b.require(size == b.index(source.size),
              source.name + " is %d, but must be %d",
              {b.index(source.size), size});
}

void SizeChecks::checkRange(Value tensor, int64_t axis, Index offset,
                            Index count, Index stride) {
  Index size = sizeOf(tensor, axis);
  // Dividing, since the last index could overflow.
  Index room = ceilDiv(max(size - offset, 0), max(stride, 1));
  Value starts = b.both(0 <= offset, 0 < stride);
  b.require(b.both(starts, b.both(0 <= count, count <= room)),
            "%d elements from index %d, in steps of %d, do not fit a dimension "
            "of size %d",
            {count, offset, stride, size});
}

void SizeChecks::checkShape(ArrayRef<OpFoldResult> shape) {
  Index room = maxSize;
  for (OpFoldResult each : shape) {
    Index size = index(each);
    b.require(b.both(0 <= size, size <= room),
              "a tensor cannot have the size %d: with its other sizes, the "
              "limit is %d",
              {size, room});
    room = room / max(size, 1);
  }
}

void SizeChecks::checkOperands(Operation *op) {
  if (isDivision(op))
    b.require(0 < index(op->getOperand(1)),
              "a size is divided by %d, which is not positive",
              index(op->getOperand(1)));
  if (auto empty = dyn_cast<tensor::EmptyOp>(op);
      empty && !llvm::is_contained(knownShapes, shapeOf(empty)))
    checkShape(empty.getMixedSizes());
  if (auto split = dyn_cast<tensor::ExpandShapeOp>(op))
    checkShape(split.getMixedOutputShape());
  if (auto lookup = dyn_cast<tensor::ExtractOp>(op))
    for (auto [axis, position] : llvm::enumerate(lookup.getIndices()))
      checkRange(lookup.getTensor(), static_cast<int64_t>(axis),
                 b.index(position), 1, 1);
  if (std::optional<Slice> slice = Slice::of(op))
    for (int64_t axis = 0; axis < std::ssize(slice->sizes); ++axis)
      checkRange(slice->whole, axis, index(slice->offsets[axis]),
                 index(slice->sizes[axis]), index(slice->strides[axis]));

  std::optional<Regrouping> regrouping = Regrouping::of(op);
  for (int64_t axis = 0; regrouping && axis < std::ssize(regrouping->groups);
       ++axis) {
    auto split = dyn_cast<tensor::ExpandShapeOp>(op);
    Index product = 1;
    for (int64_t part : regrouping->groups[axis])
      product = product * (split ? index(split.getMixedOutputShape()[part])
                                 : sizeOf(regrouping->parts, part));
    if (!split) {
      offer(sizes.dimensionOf(regrouping->whole, axis), product);
      continue;
    }
    Index size = sizeOf(regrouping->whole, axis);
    b.require(
        size == product,
        "a dimension of size %d cannot be split into sizes whose product is %d",
        {size, product});
  }
}

void SizeChecks::visit(Operation *op) {
  b.setLoc(op->getLoc());
  b.setInsertionPoint(op);
  checkOperands(op);
  if (op->getNumResults() != 1 || !op->getResult(0).getType().isIndex() ||
      isa<arith::ConstantOp>(op))
    return;
  Value size = op->getResult(0);
  unsigned dimension = sizes.dimensionOf(size);
  if (sources[dimension].size &&
      isa<tensor::DimOp, ShareSizeOp, TotalSizeOp>(op)) {
    size.replaceAllUsesWith(sources[dimension].size);
    op->erase();
    return;
  }
  b.setInsertionPointAfter(op);
  offer(dimension, b.index(size));
}

void checkSizes(func::FuncOp function, const SizeAnalysis &sizes,
                ArrayRef<Boundary> boundaries) {
  auto ops = llvm::to_vector(llvm::make_pointer_range(function.getOps()));
  SizeChecks checks(function, sizes, boundaries);
  for (Operation *op : ops)
    checks.visit(op);
}

} // namespace mc2
