#include "dialects/mc2/Ops.h"
#include "dialects/mc2/ShapeChecks.h"

#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/SmallBitVector.h"

using namespace mlir;
using namespace mc2;

using Effects = SmallVectorImpl<MemoryEffects::EffectInstance>;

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

static LogicalResult verifyRegion(Region &region, StringRef name,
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

static SmallVector<Type> elementTypes(ValueRange values) {
  return llvm::map_to_vector(
      values, [](Value value) { return getElementTypeOrSelf(value); });
}

static Type accumulatorType(Region &region) {
  Operation *op = region.getParentOp();
  if (auto init = op->getAttrOfType<TypedAttr>("init"))
    return init.getType();
  Type part = cast<ReduceJoinOp>(op).getLoad().getArgument(0).getType();
  return part.isInteger() ? part : Float32Type::get(op->getContext());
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

SmallVector<Access> ReduceOp::getAccesses() {
  SmallVector<Access> accesses;
  for (auto [index, operand] : llvm::enumerate(getMappedOperands()))
    accesses.push_back({operand, getMap(index)});
  return accesses;
}

HalvingAttr ReduceOp::getTree() {
  if (isa<ChainAttr>(getOrder()))
    return HalvingAttr::get(getContext(), int64_t{1} << 62);
  return dyn_cast<HalvingAttr>(getOrder());
}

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

static LogicalResult verifyMapCount(Operation *op, ArrayAttr maps,
                                    size_t operands) {
  if (maps.size() == operands)
    return success();
  return op->emitOpError() << "has " << maps.size() << " maps for " << operands
                           << " operands"; // R1
}

/// From operand `resizedFrom` on, the loop `resized` has another size.
static LogicalResult verifyAccesses(Operation *op, ArrayRef<Access> accesses,
                                    std::optional<unsigned> resized = {},
                                    size_t resizedFrom = 0) {
  unsigned loops = accesses.back().map.getNumDims();
  SmallVector<int64_t> sizes(loops, ShapedType::kDynamic);
  llvm::SmallBitVector isSized(loops);
  for (auto [index, access] : llvm::enumerate(accesses)) {
    auto type = cast<ShapedType>(access.value.getType());
    AffineMap map = access.map;
    if (!map.isProjectedPermutation() || map.getNumDims() != loops ||
        map.getNumResults() != type.getRank())
      return op->emitOpError()
             << "map " << index << ", " << AffineMapAttr::get(map)
             << ", must pick one of " << loops
             << " loops for each dimension of " << type; // R1
    if (resized && index == resizedFrom)
      sizes[*resized] = ShapedType::kDynamic;
    for (auto [axis, size] : llvm::enumerate(type.getShape())) {
      unsigned loop = map.getDimPosition(axis);
      if (differ(sizes[loop], size))
        return op->emitOpError() << "loop d" << loop << " has size " << size
                                 << " in operand " << index << ", but "
                                 << sizes[loop] << " in an earlier one"; // R2
      if (ShapedType::isStatic(size))
        sizes[loop] = size;
      isSized.set(loop);
    }
  }
  if (!isSized.all())
    return op->emitOpError() << "has no operand that gives the size of loop d"
                             << isSized.find_first_unset(); // R2
  return success();
}

LogicalResult ReduceOp::verify() {
  if (getInputs().empty())
    return emitOpError("needs an input");
  if (failed(verifyAcross(*this, getComm(), getCollective())))
    return failure();
  if (getRows() && getComm())
    return emitOpError("cannot both list its rows and go across ranks");
  if (getComm() && !isa<HalvingAttr>(getOrder()))
    return emitOpError() << "goes across ranks, so its order must be a "
                            "halving, not "
                         << getOrder();
  if (failed(verifyTensorsOrBuffers(*this)) ||
      failed(verifyMapCount(*this, getMaps(), getMappedOperands().size())))
    return failure();
  if ((getComm() || getRows()) && getOutMap().getNumResults() == 0)
    return emitOpError("needs a result with rows");
  if (failed(verifyAccesses(*this, getAccesses(),
                            getOutMap().isProjectedPermutation()
                                ? getResizedLoop()
                                : std::nullopt,
                            getInputs().size())))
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
// MapOp and what its body holds
//===----------------------------------------------------------------------===//

void MapOp::getEffects(Effects &effects) {
  addEffects(*this, effects);
  getBody()->walk(
      [&](MemoryEffectOpInterface inner) { inner.getEffects(effects); });
}

unsigned MapOp::getResultLoops() {
  return cast<ShapedType>(getOuts().front().getType()).getRank();
}

unsigned MapOp::getLoops() {
  return getMaps().empty() ? getResultLoops() : getMap(0).getNumDims();
}

SmallVector<Access> MapOp::getAccesses() {
  SmallVector<Access> accesses;
  for (auto [index, input] : llvm::enumerate(getInputs()))
    accesses.push_back({input, getMap(index)});
  AffineMap outMap = AffineMap::getMultiDimIdentityMap(getLoops(), getContext())
                         .getSliceMap(0, getResultLoops());
  for (Value operand : getOperands().drop_front(getInputs().size()))
    accesses.push_back({operand, outMap});
  return accesses;
}

LogicalResult MapOp::verify() {
  if (getOuts().empty())
    return emitOpError("needs a result");
  if (failed(verifyTensorsOrBuffers(*this)) ||
      failed(verifyMapCount(*this, getMaps(), getInputs().size())))
    return failure();
  if (getLoops() < getResultLoops())
    return emitOpError() << "has " << getLoops() << " loops, but results with "
                         << getResultLoops() << " dimensions";
  bool carries = getLoops() > getResultLoops();
  if (elementTypes(getInits()) !=
      elementTypes(carries ? ValueRange(getOuts()) : ValueRange()))
    return emitOpError(carries ? "needs an init of the type of each result"
                               : "has inits, but no loop that carries them");
  return verifyAccesses(*this, getAccesses());
}

LogicalResult MapOp::verifyRegions() {
  return verifyRegion(getRegion(), "the body",
                      elementTypes(getOperands().drop_back(getOuts().size())),
                      elementTypes(getOuts()));
}

LogicalResult IndexOp::verify() {
  unsigned loops = getParentOp().getLoops();
  if (getLoop() >= loops)
    return emitOpError() << "names loop " << getLoop() << ", but there are "
                         << loops;
  return success();
}

LogicalResult RequireOp::verify() {
  if (getValues().size() > maxValues)
    return emitOpError() << "has " << getValues().size()
                         << " values, but a message takes at most "
                         << maxValues;
  return success();
}

LogicalResult MathOp::verify() {
  size_t wanted = getRoutine() == Routine::Pow ? 2 : 1;
  if (getOperands().size() != wanted)
    return emitOpError() << stringifyRoutine(getRoutine()) << " takes "
                         << wanted << " operands, not " << getOperands().size();
  return success();
}

//===----------------------------------------------------------------------===//
// GatherOp
//===----------------------------------------------------------------------===//

void GatherOp::getEffects(Effects &effects) { addEffects(*this, effects); }

LogicalResult GatherOp::verify() {
  if (failed(verifyTensorsOrBuffers(*this)))
    return failure();
  if (cast<ShapedType>(getInput().getType()).getRank() == 0)
    return emitOpError("needs an input with rows");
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
      !(isa<FloatType>(load.getArgument(0).getType()) ||
        load.getArgument(0).getType().isInteger(32)))
    return emitOpError() << "load takes (" << load.getArgumentTypes()
                         << "), but must take one element of a part";
  return success(succeeded(verifyRegion(load, "load", load.getArgumentTypes(),
                                        accumulatorType(load))) &&
                 succeeded(verifyCombine(getCombine())) &&
                 succeeded(verifyFinish(getFinish(), getExtras(), getOut())));
}
