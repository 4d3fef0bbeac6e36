#include "compiler/analysis/SizeAnalysis.h"

#include "abi/kernel_abi.h"
#include "compiler/analysis/ControlFlow.h"
#include "dialects/mc2/Ops.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/Matchers.h"
#include "llvm/ADT/SmallBitVector.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace mc2 {

std::optional<Regrouping> Regrouping::of(Operation *op) {
  if (auto merge = dyn_cast<tensor::CollapseShapeOp>(op))
    return Regrouping{merge, merge.getSrc(), merge.getReassociationIndices()};
  if (auto split = dyn_cast<tensor::ExpandShapeOp>(op))
    return Regrouping{split.getSrc(), split, split.getReassociationIndices()};
  return std::nullopt;
}

SmallVector<int64_t> Regrouping::factorsOf(size_t group) const {
  auto type = cast<ShapedType>(parts.getType());
  return llvm::to_vector(llvm::make_filter_range(
      groups[group], [&](int64_t axis) { return type.getDimSize(axis) != 1; }));
}

template <typename Op>
static Slice readSlice(Op op, Value whole, Value part) {
  Slice slice{whole,
              part,
              op.getMixedOffsets(),
              op.getMixedSizes(),
              op.getMixedStrides(),
              {}};
  llvm::SmallBitVector dropped = op.getDroppedDims();
  for (int64_t axis = 0, kept = 0; axis < std::ssize(slice.sizes); ++axis)
    slice.axes.push_back(dropped[axis] ? std::nullopt : std::optional(kept++));
  return slice;
}

std::optional<Slice> Slice::of(Operation *op) {
  if (auto read = dyn_cast<tensor::ExtractSliceOp>(op))
    return readSlice(read, read.getSource(), read);
  if (auto write = dyn_cast<tensor::InsertSliceOp>(op))
    return readSlice(write, write.getDest(), write.getSource());
  return std::nullopt;
}

unsigned SizeAnalysis::newId() {
  classes.grow(idCount + 1);
  return idCount++;
}

unsigned SizeAnalysis::idOf(Value value, int64_t axis) {
  auto [entry, isNew] = ids.try_emplace({value, axis});
  if (isNew)
    entry->second = newId();
  return entry->second;
}

/// Sizes that merely share a constant are not tied.
unsigned SizeAnalysis::idOfSize(OpFoldResult size, Location location) {
  std::optional<int64_t> constant = getConstantIntValue(size);
  if (!constant)
    return idOf(cast<Value>(size));
  facts.push_back({&Dimension::size, newId(), *constant, location});
  return facts.back().id;
}

void SizeAnalysis::declare(Value value) {
  if (value.getType().isIntOrIndex() && !matchPattern(value, m_Constant()))
    idOf(value);
  auto type = dyn_cast<RankedTensorType>(value.getType());
  for (int64_t axis = 0; type && axis < type.getRank(); ++axis) {
    unsigned id = idOf(value, axis);
    if (!type.isDynamicDim(axis))
      facts.push_back(
          {&Dimension::size, id, type.getDimSize(axis), value.getLoc()});
  }
}

void SizeAnalysis::tie(Value tensor, ArrayRef<OpFoldResult> sizes) {
  for (auto [axis, size] : llvm::enumerate(sizes)) {
    unsigned id = idOfSize(size, tensor.getLoc());
    classes.join(idOf(tensor, static_cast<int64_t>(axis)), id);
  }
}

void SizeAnalysis::tie(Value tensor, Value other) {
  auto type = dyn_cast<RankedTensorType>(tensor.getType());
  for (int64_t axis = 0; type && axis < type.getRank(); ++axis) {
    unsigned id = idOf(tensor, axis);
    classes.join(id, idOf(other, axis));
  }
}

void SizeAnalysis::relateLoops(Operation *op) {
  SmallVector<Access> accesses = getAccesses(op);
  auto reduce = dyn_cast<ReduceOp>(op);
  SmallVector<std::optional<unsigned>> loops(accesses.back().map.getNumDims());
  for (auto [index, access] : llvm::enumerate(accesses)) {
    if (reduce && index == reduce.getInputs().size())
      if (std::optional<unsigned> loop = reduce.getResizedLoop())
        if (std::optional<unsigned> whole = std::exchange(loops[*loop], {}))
          facts.push_back({&Dimension::shareOf, idOf(reduce.getOut(), 0),
                           *whole, op->getLoc()});
    for (unsigned axis = 0; axis < access.rank(); ++axis)
      if (std::optional<unsigned> loop = access.loopOf(axis)) {
        unsigned id = idOf(access.value, axis);
        loops[*loop] = classes.join(loops[*loop].value_or(id), id);
      }
  }
  if (reduce && reduce.getComm())
    if (std::optional<unsigned> loop = reduce.getReducedLoop())
      if (std::optional<unsigned> id = loops[*loop])
        facts.push_back({&Dimension::leaf, *id, getAbiLeaf(reduce.getTree()),
                         op->getLoc()});
}

std::optional<unsigned> SizeAnalysis::dimensionOfLoop(Operation *op,
                                                      unsigned loop) const {
  for (const Access &access : getAccesses(op))
    if (std::optional<unsigned> axis = access.axisOf(loop))
      return dimensionOf(access.value, *axis);
  return std::nullopt;
}

bool SizeAnalysis::takesAll(const Slice &slice, int64_t axis) const {
  std::optional<int64_t> own = slice.axes[axis];
  unsigned whole = dimensionOf(slice.whole, axis);
  std::optional<int64_t> size = dimensions[whole].size;
  return isZeroInteger(slice.offsets[axis]) &&
         isOneInteger(slice.strides[axis]) &&
         ((own && dimensionOf(slice.part, *own) == whole) ||
          (size && size == getConstantIntValue(slice.sizes[axis])));
}

bool SizeAnalysis::stepsThrough(const Slice &slice, int64_t axis) const {
  scf::ForOp loop = getCountingLoop(slice.offsets[axis]);
  if (!loop || !isOneInteger(slice.sizes[axis]))
    return false;
  unsigned whole = dimensionOf(slice.whole, axis);
  Value end = loop.getUpperBound();
  std::optional<int64_t> count = getConstantIntValue(end);
  if (!count && dimensionOf(end) == whole)
    return true;
  count = count ? count : dimensions[dimensionOf(end)].size;
  return count && count == dimensions[whole].size;
}

/// A lookup at a loop's own position, in a dimension of the loop's static size,
/// is the same as an operand that follows the loop.
void SizeAnalysis::relateLookups(Operation *op) {
  auto sizeOf = [](Value tensor, int64_t axis) {
    return cast<ShapedType>(tensor.getType()).getDimSize(axis);
  };
  op->walk([&](tensor::ExtractOp lookup) {
    for (auto [axis, index] : llvm::enumerate(lookup.getIndices())) {
      auto position = index.getDefiningOp<IndexOp>();
      auto table = static_cast<int64_t>(axis);
      int64_t size = sizeOf(lookup.getTensor(), table);
      if (!position || ShapedType::isDynamic(size))
        continue;
      for (const Access &access : getAccesses(op))
        if (std::optional<unsigned> own = access.axisOf(position.getLoop());
            own && sizeOf(access.value, *own) == size) {
          unsigned id = idOf(access.value, *own);
          classes.join(id, idOf(lookup.getTensor(), table));
        }
    }
  });
}

void SizeAnalysis::relate(const Regrouping &regrouping) {
  for (size_t group = 0; group < regrouping.groups.size(); ++group) {
    std::optional<unsigned> product;
    for (int64_t axis : regrouping.factorsOf(group)) {
      unsigned factor = idOf(regrouping.parts, axis);
      if (product)
        formulas.push_back({newId(), {'*', *product, factor}});
      product = product ? formulas.back().first : factor;
    }
    if (product)
      classes.join(*product,
                   idOf(regrouping.whole, static_cast<int64_t>(group)));
  }
}

void SizeAnalysis::relate(OrderedOpInterface op) {
  if (!op.getAccesses().empty())
    relateLoops(op);
  relateLookups(op);
  for (auto [left, right, isTotal] : op.getSizeRelations()) {
    unsigned id = idOf(left.value, left.position),
             other = idOf(right.value, right.position);
    if (isTotal)
      facts.push_back({&Dimension::totalOf, id, other, op.getLoc()});
    else
      classes.join(id, other);
  }
}

void SizeAnalysis::noteSum(Value size, Value integers) {
  while (auto cast = integers.getDefiningOp<tensor::CastOp>())
    integers = cast.getSource();
  if (BlockArgument argument = asFunctionArgument(integers))
    facts.push_back({&Dimension::sumOf, idOf(size), argument.getArgNumber(),
                     size.getLoc()});
}

static char getOperation(Operation *op) {
  using namespace arith;
  return isa<AddIOp>(op)                           ? '+'
         : isa<SubIOp>(op)                         ? '-'
         : isa<MulIOp>(op)                         ? '*'
         : isa<DivUIOp, DivSIOp, FloorDivSIOp>(op) ? '/'
                                                   : '\0';
}

/// Front ends pass sizes around as i64.
static bool isSize(Value value) {
  return value.getType().isIndex() ||
         (value.getType().isInteger(64) &&
          value.getDefiningOp<arith::IndexCastOp>());
}

LogicalResult SizeAnalysis::visit(Operation *op) {
  for (Value result : op->getResults())
    declare(result);
  if (auto loop = dyn_cast<scf::ForOp>(op))
    for (Value argument : loop.getBody()->getArguments())
      declare(argument);
  for (auto [from, to] : getHandovers(op))
    tie(to, from);
  if (auto require = dyn_cast<RequireOp>(op))
    if (auto test = require.getCondition().getDefiningOp<arith::CmpIOp>();
        test && test.getPredicate() == arith::CmpIPredicate::eq &&
        llvm::all_of(test->getOperands(), isSize)) {
      unsigned left = idOfSize(test.getLhs(), op->getLoc());
      classes.join(left, idOfSize(test.getRhs(), op->getLoc()));
    }
  if (op->getNumResults() == 0)
    return success();
  Value result = op->getResult(0);
  Location location = op->getLoc();
  if (auto styled = dyn_cast<DestinationStyleOpInterface>(op))
    for (OpResult each : op->getResults())
      tie(each, styled.getTiedOpOperand(each)->get());

  if (auto ordered = dyn_cast<OrderedOpInterface>(op))
    relate(ordered);
  if (std::optional<Regrouping> regrouping = Regrouping::of(op))
    relate(*regrouping);
  if (std::optional<Slice> slice = Slice::of(op)) {
    SmallVector<OpFoldResult> sizes;
    for (auto [size, axis] : llvm::zip_equal(slice->sizes, slice->axes))
      if (axis)
        sizes.push_back(size);
    tie(slice->part, sizes);
  }
  if (char operation = getOperation(op);
      operation && result.getType().isIndex()) {
    OpFoldResult left = op->getOperand(0), right = op->getOperand(1);
    auto isNegative = [](OpFoldResult size) {
      return getConstantIntValue(size).value_or(0) < 0;
    };
    if (operation == '+' && isNegative(right)) {
      operation = '-';
      right = getAsIndexOpFoldResult(op->getContext(),
                                     -getConstantIntValue(right).value_or(0));
    }
    if (!isNegative(left) && !isNegative(right))
      formulas.push_back(
          {idOf(result),
           {operation, idOfSize(left, location), idOfSize(right, location)}});
  }
  if (auto dim = dyn_cast<tensor::DimOp>(op)) {
    auto type = dyn_cast<RankedTensorType>(dim.getSource().getType());
    std::optional<int64_t> axis = dim.getConstantIndex();
    if (!type || !axis || *axis < 0 || *axis >= type.getRank())
      return op->emitOpError("needs a constant dimension that its tensor has");
    classes.join(idOf(result), idOf(dim.getSource(), *axis));
  }
  TypeSwitch<Operation *>(op)
      .Case([&](tensor::EmptyOp empty) { tie(result, empty.getMixedSizes()); })
      .Case([&](tensor::ExpandShapeOp split) {
        tie(result, split.getMixedOutputShape());
      })
      .Case([&](arith::IndexCastOp cast) {
        Value source = cast.getIn();
        if (!matchPattern(source, m_Constant()) &&
            (source.getType().isInteger(64) || result.getType().isInteger(64)))
          classes.join(idOf(result), idOf(source));
      })
      .Case([&](tensor::CastOp cast) { tie(result, cast.getSource()); })
      .Case([&](CountRowsOp count) { noteSum(result, count.getCounts()); })
      .Case([&](tensor::ExtractOp scalar) {
        if (scalar.getIndices().empty() &&
            (result.getType().isIndex() || result.getType().isInteger(64)))
          noteSum(result, scalar.getTensor());
      })
      .Case<ShareSizeOp, TotalSizeOp>([&](auto size) {
        unsigned id = idOfSize(size.getSize(), location);
        facts.push_back(
            {isa<ShareSizeOp>(op) ? &Dimension::shareOf : &Dimension::totalOf,
             idOf(result), id, location});
      });
  return success();
}

LogicalResult SizeAnalysis::collectFacts() {
  classes.compress();
  dimensions.resize(classes.getNumClasses());
  for (const Fact &fact : facts) {
    std::optional<int64_t> &field = dimensions[classes[fact.id]].*fact.field;
    if (fact.value < 0)
      return emitError(fact.location) << "a size here is " << fact.value;
    if (fact.field == &Dimension::size && field && field != fact.value)
      return emitError(fact.location)
             << "a size here is " << fact.value
             << ", but the ops before require it to be " << *field;
    bool namesSize =
        fact.field == &Dimension::totalOf || fact.field == &Dimension::shareOf;
    // Of two sums along one shard, this one limits where ranks may cut it.
    bool limitsCuts =
        fact.field == &Dimension::leaf && fact.value == MC2_TENSOR_CORE_ORDER;
    if (!field || limitsCuts)
      field = namesSize ? classes[fact.value] : fact.value;
  }
  for (auto [id, formula] : formulas)
    if (std::optional<Formula> &known = dimensions[classes[id]].formula; !known)
      known = {formula.operation, classes[formula.left],
               classes[formula.right]};
  return success();
}

std::optional<SizeAnalysis> SizeAnalysis::run(func::FuncOp function) {
  SizeAnalysis analysis;
  for (Value argument : function.getArguments())
    analysis.declare(argument);
  for (Operation *op : getProgram(function))
    if (failed(analysis.visit(op)))
      return std::nullopt;
  if (failed(analysis.collectFacts()))
    return std::nullopt;
  return analysis;
}

} // namespace mc2
