#include "compiler/transforms/SizeChecks.h"

#include "compiler/analysis/ControlFlow.h"
#include "compiler/builder/Emitter.h"
#include "dialects/mc2/Ops.h"
#include "dialects/mc2/ScalarOps.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;

namespace mc2 {

namespace {

class SizeChecks {
public:
  SizeChecks(func::FuncOp function, const SizeAnalysis &sizes,
             ArrayRef<Boundary> boundaries);
  LogicalResult visit(ArrayRef<Operation *> ops);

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
  void checkSteps(scf::ForOp loop);
  LogicalResult addDestinations(scf::IfOp branch);
  LogicalResult visit(Block &block);
  LogicalResult visit(Operation *op);

  Emitter b;
  const SizeAnalysis &sizes;
  SmallVector<Source> sources;
  /// The classes that got their source from an op, in that order.
  SmallVector<unsigned> offered;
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
  if (source.size)
    return b.require(size == b.index(source.size),
                     source.name + " is %d, but must be %d",
                     {b.index(source.size), size});
  source.size = size.get(b);
  offered.push_back(dimension);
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
                 b.index(position), index(b.getIndexAttr(1)),
                 index(b.getIndexAttr(1)));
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

static SmallVector<Operation *> getOps(Block &block) {
  return llvm::to_vector(llvm::make_pointer_range(block));
}

/// A loop whose index does not grow, or wraps, would never end.
void SizeChecks::checkSteps(scf::ForOp loop) {
  Type type = loop.getStep().getType();
  Index begin = index(loop.getLowerBound()), end = index(loop.getUpperBound());
  Index step = index(loop.getStep());
  Index room =
      llvm::maxIntN(type.isIndex() ? 64 : type.getIntOrFloatBitWidth()) -
      max(end, 0);
  Value ends = b.both(0 < step, step <= room);
  if (loop.getUnsignedCmp())
    ends = b.both(ends, 0 <= min(begin, end));
  b.require(ends, "a loop cannot go from %d to %d in steps of %d",
            {begin, end, step});
}

/// The branches' own memory ends with them, so their results need other.
LogicalResult SizeChecks::addDestinations(scf::IfOp branch) {
  for (OpResult result : branch.getResults()) {
    auto type = dyn_cast<RankedTensorType>(result.getType());
    if (!type)
      continue;
    Values shape;
    for (int64_t axis = 0; axis < type.getRank(); ++axis)
      if (type.isDynamicDim(axis))
        shape.push_back(sources[sizes.dimensionOf(result, axis)].size);
    if (llvm::is_contained(shape, Value()))
      return branch.emitOpError()
             << "gives " << type
             << ", whose sizes must be known before it branches";
    b.setInsertionPoint(branch);
    auto out = tensor::EmptyOp::create(b, type, shape);
    for (scf::YieldOp yield : {branch.thenYield(), branch.elseYield()}) {
      b.setInsertionPoint(yield);
      OpOperand &given = yield->getOpOperand(result.getResultNumber());
      given.set(
          bufferization::MaterializeInDestinationOp::create(b, given.get(), out)
              .getResult());
    }
    b.setInsertionPoint(out);
    checkShape(out.getMixedSizes());
  }
  return success();
}

/// The block of a loop or a branch, whose sizes cannot be used after it.
LogicalResult SizeChecks::visit(Block &block) {
  SmallVector<Operation *> ops = getOps(block);
  size_t known = offered.size();
  b.setInsertionPointToStart(&block);
  for (Value argument : block.getArguments())
    if (argument.getType().isIndex())
      offer(sizes.dimensionOf(argument), b.index(argument));
  LogicalResult result = visit(ops);
  while (offered.size() > known)
    sources[offered.pop_back_val()].size = nullptr;
  return result;
}

LogicalResult SizeChecks::visit(Operation *op) {
  if (isControlFlow(op))
    for (Region &region : op->getRegions())
      if (!region.empty() && failed(visit(region.front())))
        return failure();
  b.setLoc(op->getLoc());
  b.setInsertionPoint(op);
  checkOperands(op);
  if (auto loop = dyn_cast<scf::ForOp>(op))
    checkSteps(loop);
  if (auto branch = dyn_cast<scf::IfOp>(op);
      branch && failed(addDestinations(branch)))
    return failure();
  for (Value size : op->getResults()) {
    if (!size.getType().isIndex() || isa<arith::ConstantOp>(op))
      continue;
    unsigned dimension = sizes.dimensionOf(size);
    if (sources[dimension].size &&
        isa<tensor::DimOp, ShareSizeOp, TotalSizeOp>(op)) {
      size.replaceAllUsesWith(sources[dimension].size);
      op->erase();
      break;
    }
    b.setInsertionPointAfter(op);
    offer(dimension, b.index(size));
  }
  return success();
}

LogicalResult SizeChecks::visit(ArrayRef<Operation *> ops) {
  return success(
      llvm::all_of(ops, [&](Operation *op) { return succeeded(visit(op)); }));
}

LogicalResult checkSizes(func::FuncOp function, const SizeAnalysis &sizes,
                         ArrayRef<Boundary> boundaries) {
  SmallVector<Operation *> ops = getOps(function.front());
  return SizeChecks(function, sizes, boundaries).visit(ops);
}

} // namespace mc2
