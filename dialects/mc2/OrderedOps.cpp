#include "dialects/mc2/Ops.h"
#include "dialects/mc2/ShapeChecks.h"

#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mc2;

using Effects = SmallVectorImpl<MemoryEffects::EffectInstance>;

/// The effects of an op in destination-passing style. Using a communicator
/// counts as writing to it, which keeps collectives alive and in order.
static void addEffects(DestinationStyleOpInterface op, Effects &effects) {
  for (OpOperand &operand : op->getOpOperands()) {
    Type type = operand.get().getType();
    if (isa<CommType>(type) ||
        (isa<MemRefType>(type) && op.isDpsInit(&operand)))
      effects.emplace_back(MemoryEffects::Write::get(), &operand);
    else if (isa<MemRefType>(type))
      effects.emplace_back(MemoryEffects::Read::get(), &operand);
  }
}

static LogicalResult verifyTensorsOrBuffers(DestinationStyleOpInterface op) {
  if (op.hasPureTensorSemantics() ||
      (op.hasPureBufferSemantics() && op->getNumResults() == 0))
    return success();
  return op->emitOpError() << "mixes tensors and buffers: "
                           << op->getOperandTypes(); // R5
}

static LogicalResult verifyRegion(Region &region, StringRef name,
                                  TypeRange arguments, Type result) {
  Operation *op = region.getParentOp();
  if (region.getArgumentTypes() != arguments)
    return op->emitOpError() << name << " takes (" << region.getArgumentTypes()
                             << "), but must take (" << arguments << ")"; // R4
  auto yield = dyn_cast<YieldOp>(region.front().back());
  if (!yield)
    return op->emitOpError() << name << " must end in mc2.yield, not "
                             << region.front().back().getName();
  if (yield.getValue().getType() != result)
    return op->emitOpError() << name << " yields " << yield.getValue().getType()
                             << ", but must yield " << result; // R4
  return success();
}

static SmallVector<Type> elementTypes(ValueRange values) {
  return llvm::map_to_vector(
      values, [](Value value) { return getElementTypeOrSelf(value); });
}

static Type accumulatorType(Region &region) {
  return Float32Type::get(region.getContext());
}

static LogicalResult verifyStep(Region &step, ValueRange inputs) {
  SmallVector<Type> arguments = elementTypes(inputs);
  arguments.push_back(accumulatorType(step));
  return verifyRegion(step, "step", arguments, arguments.back());
}

static LogicalResult verifyCombine(Region &combine) {
  Type type = accumulatorType(combine);
  return verifyRegion(combine, "combine", {type, type}, type);
}

static LogicalResult verifyFinish(Region &finish, ValueRange extras,
                                  Value out) {
  SmallVector<Type> arguments = elementTypes(extras);
  arguments.insert(arguments.begin(), accumulatorType(finish));
  return verifyRegion(finish, "finish", arguments, getElementTypeOrSelf(out));
}

//===----------------------------------------------------------------------===//
// ReduceOp
//===----------------------------------------------------------------------===//

void ReduceOp::getEffects(Effects &effects) { addEffects(*this, effects); }

std::optional<unsigned> ReduceOp::getReducedLoop() {
  AffineMap map = getOutMap();
  for (unsigned loop = 0; loop < map.getNumDims(); ++loop)
    if (!map.isFunctionOfDim(loop))
      return loop;
  return std::nullopt;
}

std::optional<unsigned> ReduceOp::getResizedLoop() {
  if (getCollective() == Collective::ReduceScatter || getRows())
    return getOutMap().getDimPosition(0);
  return std::nullopt;
}

static LogicalResult verifyMaps(ReduceOp op) {
  OperandRange operands = op.getMappedOperands();
  if (op.getMaps().size() != operands.size())
    return op.emitOpError() << "has " << op.getMaps().size() << " maps for "
                            << operands.size() << " operands"; // R1
  unsigned loops = op.getOutMap().getNumDims();
  for (auto [index, type] : llvm::enumerate(operands.getTypes())) {
    AffineMap map = op.getMap(index);
    if (!map.isProjectedPermutation() || map.getNumDims() != loops ||
        map.getNumResults() != cast<ShapedType>(type).getRank())
      return op.emitOpError() << "map " << index << ", " << op.getMaps()[index]
                              << ", must pick one of " << loops
                              << " loops for each dimension of " << type; // R1
  }
  return success();
}

static LogicalResult verifyLoopSizes(ReduceOp op) {
  SmallVector<int64_t> sizes(op.getOutMap().getNumDims(), ShapedType::kDynamic);
  for (auto [index, operand] : llvm::enumerate(op.getMappedOperands())) {
    if (auto loop = op.getResizedLoop(); loop && index == op.getInputs().size())
      sizes[*loop] = ShapedType::kDynamic;
    ArrayRef<int64_t> shape = cast<ShapedType>(operand.getType()).getShape();
    for (auto [axis, size] : llvm::enumerate(shape)) {
      unsigned loop = op.getMap(index).getDimPosition(axis);
      if (differ(sizes[loop], size))
        return op.emitOpError() << "loop d" << loop << " has size " << size
                                << " in operand " << index << ", but "
                                << sizes[loop] << " in an earlier one"; // R2
      if (ShapedType::isStatic(size))
        sizes[loop] = size;
    }
  }
  return success();
}

LogicalResult ReduceOp::verify() {
  if (getInputs().empty())
    return emitOpError("needs an input");
  if (static_cast<bool>(getComm()) != getCollective().has_value() ||
      getCollective() == Collective::AllGather)
    return emitOpError("goes across ranks with a communicator, and either "
                       "all_reduce or reduce_scatter");
  if (getRows() && getComm())
    return emitOpError("cannot both list its rows and go across ranks");
  if (failed(verifyTensorsOrBuffers(*this)) || failed(verifyMaps(*this)) ||
      failed(verifyLoopSizes(*this)))
    return failure();

  unsigned reduced = getOutMap().getNumDims() - getOutMap().getNumResults();
  if (reduced > 1 || (reduced == 0 && !getComm()))
    return emitOpError() << "reduces " << reduced
                         << " loops, but must reduce one"; // R3
  if (std::optional<unsigned> loop = getReducedLoop())
    for (unsigned extra = 0; extra < getExtras().size(); ++extra)
      if (getMap(getInputs().size() + extra).isFunctionOfDim(*loop))
        return emitOpError() << "extra " << extra << " uses the reduced loop d"
                             << *loop; // R3
  return success();
}

LogicalResult ReduceOp::verifyRegions() {
  return success(succeeded(verifyStep(getStep(), getInputs())) &&
                 succeeded(verifyCombine(getCombine())) &&
                 succeeded(verifyFinish(getFinish(), getExtras(), getOut())));
}

//===----------------------------------------------------------------------===//
// GatherOp
//===----------------------------------------------------------------------===//

void GatherOp::getEffects(Effects &effects) { addEffects(*this, effects); }

LogicalResult GatherOp::verify() {
  if (failed(verifyTensorsOrBuffers(*this)))
    return failure();
  return verifyResultShape(*this, cast<ShapedType>(getInput().getType()),
                           cast<ShapedType>(getOut().getType()), Rows::Gathered,
                           /*sameColumns=*/true);
}

//===----------------------------------------------------------------------===//
// ReducePartOp and ReduceJoinOp
//===----------------------------------------------------------------------===//

LogicalResult ReducePartOp::verifyRegions() {
  return success(succeeded(verifyStep(getStep(), {getLhs(), getRhs()})) &&
                 succeeded(verifyCombine(getCombine())));
}

LogicalResult ReduceJoinOp::verifyRegions() {
  Region &load = getLoad();
  if (load.getNumArguments() != 1 ||
      !isa<FloatType>(load.getArgument(0).getType()))
    return emitOpError() << "load takes (" << load.getArgumentTypes()
                         << "), but must take one element of a part";
  return success(succeeded(verifyRegion(load, "load", load.getArgumentTypes(),
                                        accumulatorType(load))) &&
                 succeeded(verifyCombine(getCombine())) &&
                 succeeded(verifyFinish(getFinish(), getExtras(), getOut())));
}
