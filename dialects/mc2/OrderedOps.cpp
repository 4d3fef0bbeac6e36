#include "dialects/mc2/MatmulForms.h"
#include "dialects/mc2/ShapeChecks.h"

#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/SmallBitVector.h"

using namespace mlir;
using namespace mc2;

using Effects = SmallVectorImpl<MemoryEffects::EffectInstance>;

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

LayoutNeed ReduceOp::getLayoutNeed(OpOperand &operand) {
  // Packing reads weights with any strides.
  bool isWeights = getInputs().size() == 2 && operand.getOperandNumber() == 1;
  return isWeights || (!getComm() && !isMatmul(*this)) ? LayoutNeed::AnyStrides
                                                       : LayoutNeed::Matrix;
}

std::optional<int64_t> ReduceOp::getPackedColumnAxis(OpOperand &operand) {
  if (operand.getOperandNumber() != 1 || !isMatmul(*this) ||
      getMap(1).getNumResults() != 2)
    return std::nullopt;
  return getMap(1).getDimPosition(0) == getReducedLoop() ? 1 : 0;
}

ResultOnRanks ReduceOp::getResultOnRanks() {
  if (!getComm())
    return ResultOnRanks::FollowsOperands;
  return getCollective() == Collective::AllReduce ? ResultOnRanks::Same
                                                  : ResultOnRanks::Differs;
}

Attribute ReduceOp::getTree() {
  if (isa<ChainAttr>(getOrder()))
    return HalvingAttr::get(getContext(), int64_t{1} << 62);
  return isa<RowAttr>(getOrder()) ? nullptr : getOrder();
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
  if (getComm() && !isa<HalvingAttr, TensorCoresAttr>(getOrder()))
    return emitOpError() << "goes across ranks, so its order must be a "
                            "halving or tensor_cores, not "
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
  Type sum = getInit().getType();
  if (failed(verifyStep(getStep(), elementTypes(getInputs()), sum)) ||
      failed(verifyCombine(getCombine(), sum)) ||
      failed(verifyFinish(getFinish(), sum, getExtras(), getOut())))
    return failure();
  if (!usesTensorCores())
    return success();
  if (failed(verifyTensorCoreRegions(getStep(), getCombine(), getInit())))
    return failure(); // R6
  if (!isMatmul(*this))
    return emitOpError() << "has the order tensor_cores, but its maps, "
                         << getMaps() << ", are no matrix product"; // R6
  return success();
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

LoopKind MapOp::getLoopKind(unsigned) { return LoopKind::Chain; }

LayoutNeed MapOp::getLayoutNeed(OpOperand &) { return LayoutNeed::AnyStrides; }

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
// AllGatherIntoOp
//===----------------------------------------------------------------------===//

ResultOnRanks AllGatherIntoOp::getResultOnRanks() {
  return ResultOnRanks::Same;
}

std::optional<Axis> AllGatherIntoOp::getJoinedAxis() {
  return Axis{getInput(), 0};
}

SmallVector<SizeRelation> AllGatherIntoOp::getSizeRelations() {
  SmallVector<SizeRelation> relations;
  for (int64_t axis = 0; axis < cast<ShapedType>(getOut().getType()).getRank();
       ++axis)
    relations.push_back(
        {{getOut(), axis}, {getInput(), axis}, /*isTotal=*/axis == 0});
  return relations;
}

LogicalResult AllGatherIntoOp::verify() {
  if (failed(verifyTensorsOrBuffers(*this)))
    return failure();
  if (cast<ShapedType>(getInput().getType()).getRank() == 0)
    return emitOpError("needs an input with rows");
  return verifyResultShape(*this, cast<ShapedType>(getInput().getType()),
                           cast<ShapedType>(getOut().getType()),
                           RowChange::Gathered,
                           /*sameColumns=*/true);
}
