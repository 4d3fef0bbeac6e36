#include "dialects/mc2/ShapeChecks.h"

#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mc2;

using Effects = SmallVectorImpl<MemoryEffects::EffectInstance>;

LogicalResult mc2::verifyAxes(Operation *op, ArrayRef<Axes> all) {
  struct Seen {
    StringRef name;
    int64_t axis, size;
  };
  // A leading dimension's key is its number, and a letter's is negative.
  DenseMap<int64_t, Seen> seen;
  std::optional<int64_t> leading;
  for (auto [name, value, letters] : all) {
    if (!value)
      continue;
    auto type = cast<ShapedType>(value.getType());
    int64_t skipped = 0;
    if (letters.consume_front("*")) {
      skipped = leading.value_or(
          std::max<int64_t>(type.getRank() - std::ssize(letters), 0));
      leading = skipped;
    }
    if (type.getRank() != skipped + std::ssize(letters))
      return op->emitOpError() << name << " is " << type << ", but must have "
                               << skipped + letters.size() << " dimensions";
    for (int64_t axis = 0; axis < type.getRank(); ++axis) {
      int64_t key = axis < skipped ? axis : -letters[axis - skipped];
      if (key == -'?' || type.isDynamicDim(axis))
        continue;
      Seen own{name, axis, type.getDimSize(axis)};
      if (Seen first = seen.try_emplace(key, own).first->second;
          first.size != own.size)
        return op->emitOpError()
               << "dimension " << axis << " of " << name << " is " << own.size
               << ", but dimension " << first.axis << " of " << first.name
               << " is " << first.size;
    }
  }
  return success();
}

SmallVector<Access> mc2::toAccesses(ArrayRef<Axes> all, StringRef loops) {
  SmallVector<Access> accesses;
  for (auto [name, value, letters] : all) {
    if (!value)
      continue;
    Builder b(value.getContext());
    auto indices = llvm::map_to_vector(letters, [&](char letter) {
      return letter == '?' ? b.getAffineConstantExpr(0)
                           : b.getAffineDimExpr(loops.find(letter));
    });
    accesses.push_back(
        {value, AffineMap::get(loops.size(), 0, indices, b.getContext())});
  }
  return accesses;
}

void mc2::addEffects(Operation *op, Effects &effects) {
  for (OpOperand &operand : op->getOpOperands()) {
    Type type = operand.get().getType();
    if (isa<CommType>(type) ||
        (isa<MemRefType>(type) &&
         cast<DestinationStyleOpInterface>(op).isDpsInit(&operand)))
      effects.emplace_back(MemoryEffects::Write::get(), &operand);
    else if (isa<MemRefType>(type))
      effects.emplace_back(MemoryEffects::Read::get(), &operand);
  }
}

LogicalResult mc2::verifyTensorsOrBuffers(Operation *op) {
  auto styled = cast<DestinationStyleOpInterface>(op);
  if (styled.hasPureTensorSemantics() ||
      (styled.hasPureBufferSemantics() && op->getNumResults() == 0))
    return success();
  return op->emitOpError() << "mixes tensors and buffers: "
                           << op->getOperandTypes(); // R5
}

LogicalResult mc2::verifyAcross(Operation *op, Value comm,
                                std::optional<Collective> collective) {
  if (static_cast<bool>(comm) == collective.has_value() &&
      collective != Collective::AllGather)
    return success();
  return op->emitOpError("goes across ranks with a communicator, and either "
                         "all_reduce or reduce_scatter");
}

LogicalResult mc2::verifyElementType(Operation *op, ShapedType model,
                                     StringRef name, ShapedType other,
                                     StringRef modelName) {
  if (other && other.getElementType() != model.getElementType())
    return op->emitOpError()
           << modelName << " holds " << model.getElementType() << " but "
           << name << " holds " << other.getElementType(); // C2
  return success();
}

LogicalResult mc2::verifyResultShape(Operation *op, ShapedType x, ShapedType y,
                                     RowChange rows, bool sameColumns) {
  if (failed(verifyElementType(op, x, "y", y)))
    return failure();
  if (x.getRank() != y.getRank())
    return op->emitOpError() << "x has " << x.getRank()
                             << " dimensions but y has " << y.getRank(); // C4
  for (int64_t axis = 0; axis < x.getRank() - (sameColumns ? 0 : 1); ++axis) {
    int64_t from = x.getDimSize(axis), to = y.getDimSize(axis);
    RowChange change = axis == 0 ? rows : RowChange::Same;
    if (!differ(from, to) || (change == RowChange::Scattered && to < from) ||
        (change == RowChange::Gathered && to > from))
      continue;
    return op->emitOpError()
           << "dimension " << axis << " is " << from << " in x but " << to
           << " in y"
           << (change == RowChange::Scattered ? ", which is a share of it" // C7
               : change == RowChange::Gathered
                   ? ", which joins it from all ranks" // C8
                   : "");                              // C4
  }
  return success();
}

LogicalResult mc2::verifyRegion(Region &region, StringRef name,
                                TypeRange arguments, TypeRange results) {
  Operation *op = region.getParentOp();
  if (region.getArgumentTypes() != arguments)
    return op->emitOpError() << name << " takes (" << region.getArgumentTypes()
                             << "), but must take (" << arguments << ")"; // R4
  auto yield = dyn_cast<YieldOp>(region.front().back());
  if (!yield)
    return op->emitOpError() << name << " must end in mc2.yield, not "
                             << region.front().back().getName();
  if (yield.getOperandTypes() != results)
    return op->emitOpError() << name << " yields " << yield.getOperandTypes()
                             << ", but must yield " << results; // R4
  return success();
}

SmallVector<Type> mc2::elementTypes(ValueRange values) {
  return llvm::map_to_vector(
      values, [](Value value) { return getElementTypeOrSelf(value); });
}

LogicalResult mc2::verifyStep(Region &step, SmallVector<Type> terms, Type sum) {
  terms.push_back(sum);
  return verifyRegion(step, "step", terms, sum);
}

LogicalResult mc2::verifyCombine(Region &combine, Type sum) {
  return verifyRegion(combine, "combine", {sum, sum}, sum);
}

LogicalResult mc2::verifyFinish(Region &finish, Type sum, ValueRange extras,
                                ValueRange outs) {
  SmallVector<Type> arguments = elementTypes(extras);
  arguments.insert(arguments.begin(), sum);
  return verifyRegion(finish, "finish", arguments, elementTypes(outs));
}
