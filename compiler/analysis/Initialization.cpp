#include "compiler/analysis/Initialization.h"

#include "compiler/analysis/ControlFlow.h"
#include "compiler/analysis/Invariance.h"
#include "compiler/analysis/SizeAnalysis.h"
#include "dialects/mc2/Ops.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

#include <map>

using namespace mlir;

namespace mc2 {

namespace {

/// A constant plus multiples of classes of sizes. It wraps, as an index does.
struct Linear {
  uint64_t constant = 0;
  std::map<unsigned, uint64_t> terms;
  bool operator==(const Linear &) const = default;

  Linear plus(const Linear &other, uint64_t times = 1) const {
    Linear sum{constant + other.constant * times, terms};
    for (auto [dimension, factor] : other.terms)
      sum.terms[dimension] += factor * times;
    std::erase_if(sum.terms, [](const auto &term) { return term.second == 0; });
    return sum;
  }
  /// False if that depends on the sizes.
  bool isAtMost(const Linear &other) const {
    return terms == other.terms &&
           static_cast<int64_t>(other.constant - constant) >= 0;
  }
};

/// Of every `stride` indices in [begin, end), the first `width`.
struct Interval {
  Linear begin, end;
  uint64_t stride = 1, width = 1;
  bool operator==(const Interval &) const = default;

  bool isDense() const { return stride == width; }
};

using Box = SmallVector<Interval, 2>;

/// A tensor that may have elements that were never written.
struct Incomplete {
  tensor::EmptyOp origin;
  Box whole;
  SmallVector<Box, 1> written;
};

class Initialization {
public:
  explicit Initialization(const SizeAnalysis &sizes) : sizes(sizes) {}
  LogicalResult visit(Block &block);

private:
  LogicalResult visit(Operation *op);
  LogicalResult visitLoop(scf::ForOp loop);
  void addSteps(Incomplete &state, const Incomplete &step, scf::ForOp loop);
  Linear sizeOf(unsigned dimension) const;
  Linear evaluate(OpFoldResult size);
  Box boxOf(ArrayRef<OpFoldResult> shape);
  std::optional<Box> boxOf(const Slice &slice);
  void passOn(Operation *op, Incomplete state);
  LogicalResult verifyRead(OpOperand &operand);

  const SizeAnalysis &sizes;
  DenseMap<Value, Linear> values;
  DenseMap<Value, Incomplete> incomplete;
};

} // namespace

/// The union of two intervals, if `second` goes on where `first` ends.
static std::optional<Interval> join(const Interval &first,
                                    const Interval &second) {
  if (first.isDense() && second.isDense() &&
      (first.end == second.begin ||
       (first.begin.isAtMost(second.begin) &&
        second.begin.isAtMost(first.end) && first.end.isAtMost(second.end))))
    return Interval{first.begin, second.end};
  // Strided writes fill each other's gaps, as a rotary embedding's do.
  Linear shift{first.width, {}};
  uint64_t width = first.width + second.width;
  if (first.stride != second.stride || width > first.stride ||
      first.begin.plus(shift) != second.begin ||
      first.end.plus(shift) != second.end)
    return std::nullopt;
  return width == first.stride
             ? Interval{first.begin, first.end}
             : Interval{first.begin, first.end, first.stride, width};
}

static std::optional<Box> join(Box first, const Box &second) {
  auto [own, other] = std::ranges::mismatch(first, second);
  if (own == first.end())
    return first;
  std::optional<Interval> both = join(*own, *other);
  both = both ? both : join(*other, *own);
  if (!both || !std::equal(own + 1, first.end(), other + 1))
    return std::nullopt;
  *own = *both;
  return first;
}

static void addWritten(Incomplete &state, const Box &box) {
  for (Box &earlier : state.written)
    if (std::optional<Box> both = join(earlier, box)) {
      state.written.erase(&earlier);
      return addWritten(state, *both);
    }
  state.written.push_back(box);
}

static bool isWritten(const Incomplete &state, const Box &box) {
  return llvm::any_of(state.written, [&](const Box &written) {
    return llvm::all_of(
        llvm::zip_equal(written, box, state.whole), [](auto all) {
          auto &[outer, inner, whole] = all;
          return outer == inner || outer == whole ||
                 (outer.isDense() && outer.begin.isAtMost(inner.begin) &&
                  inner.end.isAtMost(outer.end));
        });
  });
}

Linear Initialization::sizeOf(unsigned dimension) const {
  std::optional<int64_t> fixed = sizes.getDimensions()[dimension].size;
  return fixed ? Linear{static_cast<uint64_t>(*fixed), {}}
               : Linear{0, {{dimension, 1}}};
}

Linear Initialization::evaluate(OpFoldResult size) {
  if (std::optional<int64_t> constant = getConstantIntValue(size))
    return {static_cast<uint64_t>(*constant), {}};
  auto value = cast<Value>(size);
  if (auto known = values.find(value); known != values.end())
    return known->second;
  Linear result = sizeOf(sizes.dimensionOf(value));
  if (Operation *op = value.getDefiningOp();
      isa_and_nonnull<arith::AddIOp, arith::SubIOp, arith::MulIOp>(op)) {
    Linear left = evaluate(op->getOperand(0));
    Linear right = evaluate(op->getOperand(1));
    if (!isa<arith::MulIOp>(op))
      result = left.plus(right, isa<arith::AddIOp>(op) ? 1 : -1);
    else if (left.terms.empty())
      result = Linear().plus(right, left.constant);
    else if (right.terms.empty())
      result = Linear().plus(left, right.constant);
  }
  return values[value] = result;
}

Box Initialization::boxOf(ArrayRef<OpFoldResult> shape) {
  Box box;
  for (OpFoldResult size : shape)
    box.push_back({{}, evaluate(size)});
  return box;
}

std::optional<Box> Initialization::boxOf(const Slice &slice) {
  Box box;
  for (auto [offset, count, step] :
       llvm::zip_equal(slice.offsets, slice.sizes, slice.strides)) {
    std::optional<int64_t> stride =
        isOneInteger(count) ? 1 : getConstantIntValue(step);
    if (!stride || *stride < 1)
      return std::nullopt;
    Linear begin = evaluate(offset);
    box.push_back({begin, begin.plus(evaluate(count), *stride),
                   static_cast<uint64_t>(*stride)});
  }
  return box;
}

/// `op` makes its result from the incomplete tensor, without reading it.
void Initialization::passOn(Operation *op, Incomplete state) {
  std::optional<Slice> slice = Slice::of(op);
  std::optional<Box> box = slice ? boxOf(*slice) : std::nullopt;
  if (isa<tensor::InsertSliceOp>(op)) {
    if (box)
      addWritten(state, *box);
    if (isWritten(state, state.whole))
      return;
  } else if (!isa<tensor::CastOp>(op)) {
    if (box && isWritten(state, *box))
      return;
    state.written.clear();
    state.whole.clear();
    Value result = op->getResult(0);
    for (int64_t axis : llvm::seq(cast<ShapedType>(result.getType()).getRank()))
      state.whole.push_back({{}, sizeOf(sizes.dimensionOf(result, axis))});
  }
  incomplete[op->getResult(0)] = std::move(state);
}

static bool isRead(OpOperand &operand) {
  Operation *op = operand.getOwner();
  if (auto styled = dyn_cast<DestinationStyleOpInterface>(op);
      styled && styled.isDpsInit(&operand))
    return false;
  // A map may have an input only to give the size of a loop.
  if (auto map = dyn_cast<MapOp>(op))
    return operand.getOperandNumber() >= map.getInputs().size() ||
           !map.getBody()->getArgument(operand.getOperandNumber()).use_empty();
  return !isa<tensor::DimOp, tensor::CastOp, tensor::ExtractSliceOp,
              tensor::CollapseShapeOp, tensor::ExpandShapeOp>(op);
}

LogicalResult Initialization::verifyRead(OpOperand &operand) {
  auto found = incomplete.find(operand.get());
  if (found == incomplete.end() || !isRead(operand))
    return success();
  Incomplete &state = found->second;
  Operation *op = operand.getOwner();
  InFlightDiagnostic error = emitError(op->getLoc());
  error << (isa<func::ReturnOp, scf::YieldOp>(op) ? "this returns "
                                                  : "this op reads ")
        << (state.written.empty()
                ? "elements that were never written"
                : "a tensor that the slices written to it are not known to "
                  "cover");
  error.attachNote(state.origin.getLoc())
      << "the tensor begins here, with no values; give it some with "
         "linalg.fill";
  return error;
}

/// Adds what all iterations write, if each writes the index that it is at.
void Initialization::addSteps(Incomplete &state, const Incomplete &step,
                              scf::ForOp loop) {
  if (!isOneInteger(loop.getStep()))
    return;
  Linear index = evaluate(loop.getInductionVar());
  for (size_t axis = 0; axis < state.whole.size(); ++axis) {
    Box box = state.whole;
    box[axis] = {index, index.plus({1, {}})};
    if (!isWritten(step, box))
      continue;
    box[axis] = {evaluate(loop.getLowerBound()),
                 evaluate(loop.getUpperBound())};
    addWritten(state, box);
  }
}

LogicalResult Initialization::visitLoop(scf::ForOp loop) {
  for (auto [init, carried] :
       llvm::zip_equal(loop.getInitArgs(), loop.getRegionIterArgs()))
    if (incomplete.contains(init))
      incomplete[carried] = incomplete.lookup(init);
  for (Operation &op : loop.getBody()->without_terminator())
    if (failed(visit(&op)))
      return failure();
  for (OpOperand &next : loop.getBody()->getTerminator()->getOpOperands()) {
    unsigned index = next.getOperandNumber();
    Incomplete state = incomplete.lookup(loop.getInitArgs()[index]);
    Incomplete step = incomplete.lookup(next.get());
    // The next iteration counts on all that the first one found written.
    if (step.origin && (!state.origin || step.whole != state.whole ||
                        !llvm::all_of(state.written, [&](const Box &box) {
                          return isWritten(step, box);
                        })))
      return verifyRead(next);
    if (!state.origin)
      continue;
    if (step.origin)
      addSteps(state, step, loop);
    else if (evaluate(loop.getLowerBound())
                 .plus({1, {}})
                 .isAtMost(evaluate(loop.getUpperBound())))
      continue;
    if (!isWritten(state, state.whole))
      incomplete[loop.getResult(index)] = state;
  }
  return success();
}

LogicalResult Initialization::visit(Block &block) {
  return success(llvm::all_of(
      block, [&](Operation &op) { return succeeded(visit(&op)); }));
}

LogicalResult Initialization::visit(Operation *op) {
  // An op that kernels do not take gets its own error.
  if (!isOrderedOp(op))
    return success();
  if (auto loop = dyn_cast<scf::ForOp>(op))
    return visitLoop(loop);
  if (auto branch = dyn_cast<scf::IfOp>(op))
    return failure(failed(visit(*branch.thenBlock())) ||
                   (branch.elseBlock() && failed(visit(*branch.elseBlock()))));
  // In this order, no evaluation has to recurse far.
  if (isa<arith::AddIOp, arith::SubIOp, arith::MulIOp>(op))
    evaluate(op->getResult(0));
  WalkResult reads = op->walk([&](Operation *each) {
    for (OpOperand &operand : each->getOpOperands())
      if (failed(verifyRead(operand)))
        return WalkResult::interrupt();
    return WalkResult::advance();
  });
  if (reads.wasInterrupted())
    return failure();

  if (op->getNumResults() != 1 || isa<OrderedOpInterface>(op))
    return success();
  auto type = dyn_cast<RankedTensorType>(op->getResult(0).getType());
  if (!type || llvm::is_contained(type.getShape(), 0))
    return success();
  if (auto empty = dyn_cast<tensor::EmptyOp>(op))
    incomplete[empty] = {empty, boxOf(empty.getMixedSizes()), {}};
  for (Value operand : op->getOperands())
    if (auto found = incomplete.find(operand); found != incomplete.end())
      passOn(op, found->second);
  return success();
}

LogicalResult verifyInitialization(func::FuncOp function) {
  if (!function.getBody().hasOneBlock())
    return success();
  std::optional<SizeAnalysis> sizes = SizeAnalysis::run(function);
  if (!sizes)
    return failure();
  return Initialization(*sizes).visit(function.front());
}

} // namespace mc2
