#include "compiler/backends/common/Regions.h"

#include "dialects/mc2/ScalarOps.h"

#include "mlir/Analysis/TopologicalSortUtils.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/Matchers.h"
#include "llvm/ADT/TypeSwitch.h"

#include <cmath>

using namespace mlir;
using namespace mlir::arith;

namespace mc2 {

/// In memory, a truth value is a byte.
static Lanes fromMemory(const Lanes &loaded, Type element) {
  return element.isInteger(1) ? !(loaded == 0) : loaded;
}

Value Line::load(KernelEmitter &b, Index position, int64_t lanes) const {
  Value loaded;
  if (element)
    loaded = Lanes(b, element).repeat(lanes).get();
  else if (stride)
    loaded = first.gather(
        (Lanes::countFrom(b, lanes, position) * Lanes::of(b, lanes, *stride))
            .get());
  else
    loaded = (first + position).load(lanes);
  return fromMemory({b, loaded}, first.getElementType()).get();
}

void Line::store(KernelEmitter &b, Index position, Value vector) const {
  Lanes stored(b, vector);
  if (first.getElementType().isInteger(1))
    stored = stored.toUnsigned(8);
  if (stride)
    first.scatter((Lanes::countFrom(b, stored.size(), position) *
                   Lanes::of(b, stored.size(), *stride))
                      .get(),
                  stored.get());
  else
    (first + position).store(stored.get());
}

namespace {

class Evaluation {
public:
  Evaluation(KernelEmitter &b, const Place &place) : b(b), place(place) {}
  Values run(Region &region, ValueRange arguments);
  void replaceBody(func::FuncOp function);

private:
  /// How a value changes from lane to lane.
  enum class Change { None, CountsUp, Any };

  Lanes vectorOf(Value scalar);
  Type heldAs(Type type);
  Change changeOf(Operation *op);
  Lanes evaluate(Operation *op);
  Lanes cloneWith(Operation *op, ArrayRef<Lanes> operands);
  Lanes toInteger(Operation *op);
  Lanes shift(Operation *op);
  Lanes divide(Operation *op);
  Lanes lookUp(memref::LoadOp op);
  Lanes callForEachLane(func::CallOp op);

  KernelEmitter &b;
  const Place &place;
  IRMapping vectors;
  DenseMap<Value, Change> changes;
};

} // namespace

Type Evaluation::heldAs(Type type) {
  if (type.isIndex())
    return b.getI64Type();
  return isa<BFloat16Type, Float16Type>(type) ? b.getI16Type() : type;
}

Lanes Evaluation::vectorOf(Value scalar) {
  if (Value known = vectors.lookupOrNull(scalar))
    return {b, known};
  // A constant is made again, since this code may be in a function of its own.
  Value own = matchPattern(scalar, m_Constant())
                  ? b.clone(*scalar.getDefiningOp())->getResult(0)
                  : scalar;
  if (isa<BFloat16Type, Float16Type>(own.getType())) {
    // At once: LLVM carries a 16-bit float from block to block as an f32, and
    // calls a library to narrow it again.
    OpBuilder::InsertionGuard guard(b);
    b.setInsertionPointAfterValue(own);
    own = b.createOrFold<BitcastOp>(b.getI16Type(), own);
  }
  return Lanes::of(b, place.lanes, own);
}

Evaluation::Change Evaluation::changeOf(Operation *op) {
  if (auto position = dyn_cast<IndexOp>(op))
    return position.getLoop() == place.loop ? Change::CountsUp : Change::None;
  auto changing = llvm::filter_to_vector(op->getOperands(), [&](Value operand) {
    return changes.lookup(operand) != Change::None;
  });
  if (changing.empty())
    return Change::None;
  bool isOffset = changing.size() == 1 &&
                  (isa<AddIOp>(op) ||
                   (isa<SubIOp>(op) && changing[0] == op->getOperand(0)));
  return isOffset ? changes.lookup(changing[0]) : Change::Any;
}

Lanes Evaluation::cloneWith(Operation *op, ArrayRef<Lanes> operands) {
  Operation *copy = b.clone(*op);
  copy->setOperands(llvm::map_to_vector(operands, std::mem_fn(&Lanes::get)));
  copy->getResult(0).setType(
      VectorType::get(place.lanes, heldAs(op->getResult(0).getType())));
  return {b, copy->getResult(0)};
}

// The next three define what MLIR leaves undefined, and CPUs disagree on.

/// Saturates, and gives 0 for NaN.
Lanes Evaluation::toInteger(Operation *op) {
  Lanes x = vectorOf(op->getOperand(0));
  unsigned width = op->getResult(0).getType().getIntOrFloatBitWidth();
  bool isSigned = isa<FPToSIOp>(op);
  double limit = std::ldexp(1.0, static_cast<int>(width) - isSigned),
         lowest = isSigned ? -limit : 0;
  Lanes inRange =
      select((lowest <= x) & (x < limit), x, select(x < 0, x.like(lowest), 0));
  return select(limit <= x, llvm::maxUIntN(width) >> isSigned,
                cloneWith(op, inRange));
}

/// A count beyond the width shifts all bits out.
Lanes Evaluation::shift(Operation *op) {
  Lanes x = vectorOf(op->getOperand(0)), count = vectorOf(op->getOperand(1));
  unsigned width = x.getElementType().getIntOrFloatBitWidth();
  Lanes fits = count.isBelowUnsigned(width);
  Lanes shifted = cloneWith(op, {x, select(fits, count, width - 1)});
  return isa<ShRSIOp>(op) ? shifted : select(fits, shifted, 0);
}

/// A divisor of 0 fails the call, and an overflow wraps.
Lanes Evaluation::divide(Operation *op) {
  Lanes x = vectorOf(op->getOperand(0)), divisor = vectorOf(op->getOperand(1));
  APInt constant;
  if (matchPattern(op->getOperand(1), m_ConstantInt(&constant)) &&
      constant.isStrictlyPositive())
    return cloneWith(op, {x, divisor});
  Lanes traps = divisor == 0;
  // A function of its own has no way to fail.
  if (!isa<func::FuncOp>(op->getParentOp()))
    b.require((!traps).all(), "an integer is divided by 0", {});
  if (!isa<DivUIOp, RemUIOp, CeilDivUIOp>(op))
    traps = traps |
            ((divisor == -1) &
             (x == llvm::minIntN(x.getElementType().getIntOrFloatBitWidth())));
  return cloneWith(op, {x, select(traps, 1, divisor)});
}

Lanes Evaluation::lookUp(memref::LoadOp op) {
  Strided table = b.inspect(op.getMemRef());
  Lanes offsets = Lanes::of(b, place.lanes, Index(0)), fits = offsets == 0;
  SmallVector<Lanes> misses;
  Change change = Change::None;
  for (auto [axis, index] : llvm::enumerate(op.getIndices())) {
    Lanes position = vectorOf(index);
    misses.push_back(!position.isBelowUnsigned(
        Lanes::of(b, place.lanes, table.sizes[axis])));
    fits = fits & !misses.back();
    offsets =
        offsets + position * Lanes::of(b, place.lanes, table.strides[axis]);
    bool isLast = axis + 1 == table.sizes.size() &&
                  op.getMemRefType().isLastDimUnitStride();
    if (Change own = changes.lookup(index); own != Change::None)
      change = isLast && change == Change::None ? own : Change::Any;
  }
  auto load = [&] {
    if (change == Change::Any)
      return Values{
          fromMemory({b, table.first.gather(offsets.get())}, op.getType())
              .get()};
    Pointer first = table.first + offsets.firstIndex();
    Line line =
        change == Change::None ? Line::uniform(first) : Line::contiguous(first);
    return Values{line.load(b, 0, place.lanes)};
  };
  auto refuse = [&] {
    for (auto [index, size, miss] :
         llvm::zip_equal(op.getIndices(), table.sizes, misses)) {
      Lanes culprit = select(miss, vectorOf(index), 0)
                          .collapse([](Lanes left, Lanes right) {
                            return select(left == 0, right, left);
                          });
      b.require((!miss).all(), "index %d is outside a dimension of size %d",
                {culprit.firstIndex(), size});
    }
    return Values{b.splat(place.lanes, b.getZeroAttr(heldAs(op.getType())))};
  };
  return {b, b.choose(fits.all(), load, refuse).front()};
}

Lanes Evaluation::callForEachLane(func::CallOp op) {
  Type element = op.getResult(0).getType();
  Value results = b.splat(place.lanes, b.getZeroAttr(element));
  for (int64_t lane = 0; lane < place.lanes; ++lane) {
    Values operands = llvm::map_to_vector(op.getOperands(), [&](Value operand) {
      return Lanes::of(
                 b, 1,
                 vector::ExtractOp::create(b, vectorOf(operand).get(), lane)
                     .getResult())
          .get();
    });
    auto call = func::CallOp::create(b, op.getCallee(),
                                     VectorType::get(1, element), operands);
    results = vector::InsertOp::create(b, Lanes(b, call.getResult(0)).first(),
                                       results, lane);
  }
  return {b, results};
}

Lanes Evaluation::evaluate(Operation *operation) {
  Type type = operation->getResult(0).getType();
  auto operands = [&] {
    return llvm::map_to_vector(operation->getOperands(), [&](Value operand) {
      return vectorOf(operand);
    });
  };
  return TypeSwitch<Operation *, Lanes>(operation)
      .Case([&](ConstantOp op) { return vectorOf(op); })
      .Case([&](IndexOp op) {
        Index position = place.positions[op.getLoop()];
        return op.getLoop() == place.loop
                   ? Lanes::countFrom(b, place.lanes, position)
                   : Lanes::of(b, place.lanes, position);
      })
      .Case([&](ExtFOp op) {
        return widen(vectorOf(op.getIn()), op.getIn().getType()).to(type);
      })
      .Case([&](RoundOp op) { return roundTo(vectorOf(op.getValue()), type); })
      .Case(
          [&](MathOp op) { return applyRoutine(op.getRoutine(), operands()); })
      .Case([&](BitcastOp op) {
        return type.isF32() ? vectorOf(op.getIn()).asFloat()
                            : vectorOf(op.getIn()).bits();
      })
      .Case(
          [&](IndexCastOp op) { return vectorOf(op.getIn()).to(heldAs(type)); })
      .Case([&](IndexCastUIOp op) {
        return vectorOf(op.getIn())
            .toUnsigned(heldAs(type).getIntOrFloatBitWidth());
      })
      .Case<FPToSIOp, FPToUIOp>([&](Operation *op) { return toInteger(op); })
      .Case<ShLIOp, ShRSIOp, ShRUIOp>([&](Operation *op) { return shift(op); })
      .Case([&](memref::LoadOp op) { return lookUp(op); })
      .Case([&](func::CallOp op) { return callForEachLane(op); })
      .Default([&](Operation *op) {
        return isDivision(op) ? divide(op) : cloneWith(op, operands());
      });
}

Values Evaluation::run(Region &region, ValueRange arguments) {
  vectors.map(region.getArguments(), arguments);
  for (auto [index, argument] : llvm::enumerate(region.getArguments()))
    if (index >= place.isUniform.size() || !place.isUniform[index])
      changes[argument] = Change::Any;
  Location outer = b.getLoc();
  for (Operation &op : region.front().without_terminator()) {
    b.setLoc(op.getLoc());
    vectors.map(op.getResult(0), evaluate(&op).get());
    Change change = changeOf(&op);
    changes[op.getResult(0)] = change;
  }
  b.setLoc(outer);
  return llvm::map_to_vector(
      region.front().back().getOperands(),
      [&](Value result) { return vectorOf(result).get(); });
}

void Evaluation::replaceBody(func::FuncOp function) {
  SmallVector<Operation *> scalarOps;
  for (Block *block : getBlocksSortedByDominance(function.getBody())) {
    for (Value argument : block->getArguments()) {
      argument.setType(VectorType::get(1, argument.getType()));
      vectors.map(argument, argument);
    }
    for (Operation &op :
         llvm::make_early_inc_range(block->without_terminator())) {
      b.setInsertionPoint(&op);
      vectors.map(op.getResult(0), evaluate(&op).get());
      scalarOps.push_back(&op);
    }
    Operation *terminator = block->getTerminator();
    b.setInsertionPoint(terminator);
    for (OpOperand &operand : terminator->getOpOperands()) {
      Lanes value = vectorOf(operand.get());
      bool isCondition = terminator->getNumSuccessors() == 2 &&
                         operand.getOperandNumber() == 0;
      operand.set(isCondition ? value.first() : value.get());
    }
  }
  for (Operation *op : llvm::reverse(scalarOps))
    op->erase();
  function.setType(
      b.getFunctionType(function.front().getArgumentTypes(),
                        VectorType::get(1, function.getResultTypes().front())));
}

void lowerScalarFunction(KernelEmitter &b, func::FuncOp function) {
  Place place{.lanes = 1};
  Evaluation(b, place).replaceBody(function);
}

Values applyRegion(KernelEmitter &b, Region &region, ValueRange arguments,
                   const Place &place) {
  return Evaluation(b, place).run(region, arguments);
}

Value applyRegion(KernelEmitter &b, Region &region, ValueRange arguments) {
  return applyRegion(b, region, arguments,
                     {.lanes = Lanes(b, arguments.front()).size()})
      .front();
}

} // namespace mc2
