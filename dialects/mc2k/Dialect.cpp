#include "dialects/mc2/LayerAxes.h"
#include "dialects/mc2/MatmulForms.h"
#include "dialects/mc2k/Ops.h"

#include "mlir/IR/TypeUtilities.h"

using namespace mlir;

#include "dialects/mc2k/Dialect.cpp.inc"

static void
readAllButOut(OpOperand &out,
              SmallVectorImpl<MemoryEffects::EffectInstance> &effects) {
  effects.emplace_back(MemoryEffects::Write::get(), &out);
  for (OpOperand &operand : out.getOwner()->getOpOperands())
    if (&operand != &out && isa<MemRefType>(operand.get().getType()))
      effects.emplace_back(MemoryEffects::Read::get(), &operand);
}

#define GET_OP_CLASSES
#include "dialects/mc2k/Ops.cpp.inc"

namespace mc2::kernel {

void KDialect::initialize() {
  addOperations<
#define GET_OP_LIST
#include "dialects/mc2k/Ops.cpp.inc"
      >();
}

/// Only `weights`, which may be null, can have any strides.
static LogicalResult verifyLayouts(Operation *op,
                                   OpOperand *weights = nullptr) {
  for (OpOperand &operand : op->getOpOperands()) {
    Type type = operand.get().getType();
    auto buffer = dyn_cast<MemRefType>(type);
    if (isa<ShapedType>(type) &&
        (!buffer || !buffer.isStrided() ||
         (&operand != weights && !buffer.isLastDimUnitStride())))
      return op->emitOpError()
             << "needs buffers with contiguous rows, but got " << type; // K1
  }
  return success();
}

static void addExtras(SmallVectorImpl<Axes> &all, ValueRange extras,
                      bool listsRows) {
  for (Value extra : extras) {
    auto type = cast<MemRefType>(extra.getType());
    bool isColumn = type.getShape().back() == 1;
    all.push_back({"an extra", extra,
                   type.getRank() == 1 ? "n"
                   : listsRows         ? (isColumn ? "r?" : "rn")
                                       : (isColumn ? "m?" : "mn")});
  }
}

LogicalResult MatmulOp::verify() {
  if (failed(verifyLayouts(*this, &getRhsMutable())))
    return failure();
  if (isPartial() ? !getExtras().empty() : getFirstColumn() || getSeed())
    return emitOpError(
        isPartial()
            ? "has extras, but no finish that reads them"
            : "has a finish, so it takes no first_column or seed"); // K5
  if (isPartial() && !getMoreOuts().empty())
    return emitOpError("has more_outs, but no finish that gives them"); // K5
  SmallVector<Axes> all{{"lhs", getLhs(), "mk"},
                        {"rhs", getRhs(),
                         StringRef(getTransposed() ? "?nk" : "?kn")
                             .drop_front(getMatrix() ? 0 : 1)},
                        {"scale", getScale(), "gn"},
                        {"offset", getOffset(), "gn"},
                        {"out", getOut(),
                         isPartial() ? "???"
                         : getRows() ? "rn"
                                     : "mn"}};
  addExtras(all, getExtras(), getRows() != nullptr);
  for (Value out : getMoreOuts())
    all.push_back({"one of more_outs", out, getRows() ? "rn" : "mn"});
  if (failed(verifyAxes(*this, all))) // K2
    return failure();

  bool sumsFloats = isa<FloatAttr>(getInit());
  if (sumsFloats != (getPlan() != nullptr) || (!sumsFloats && getSeed()))
    return emitOpError(
        sumsFloats ? "sums floats, and so needs a plan"
                   : "sums integers, and so takes no plan or seed"); // K3
  std::array<Value, 4> scales{getScale(), getOffset(), getGroup(),
                              getFirstRow()};
  if (llvm::count(scales, nullptr) == std::ssize(scales))
    return success();
  if (llvm::is_contained(scales, nullptr) || getMatrix() || getTransposed() ||
      !sumsFloats || !getRhs().getType().getElementType().isInteger(8))
    return emitOpError("takes scale, offset, group and first_row together, "
                       "with one KxN matrix of i8"); // K4
  return verifyElementType(*this, getScale().getType(), "offset",
                           getOffset().getType(), "scale");
}

LogicalResult MatmulOp::verifyRegions() {
  Type sum = getInit().getType();
  SmallVector<Type> terms =
      elementTypes(ValueRange{getLhs(), getScale() ? getScale() : getRhs()});
  if (failed(verifyStep(getStep(), terms, sum)) ||
      failed(verifyCombine(getCombine(), sum)))
    return failure();
  if (sum.isF32() ? !llvm::all_of(terms, llvm::IsaPred<FloatType>)
                  : !isInt8Dot(getStep(), getCombine(), getInit()))
    return emitOpError() << "sums in " << sum << ", but is no product of two "
                         << (sum.isF32() ? "float" : "i8") << " matrices"; // K3
  if (!isClosed(getStep()) || !isClosed(getCombine()))
    return emitOpError("has a step or a combine that needs more than its "
                       "arguments and constants"); // K6
  if (getTensorCores() && getScale())
    return emitOpError(
        "has the order tensor_cores, which takes no quantised weights"); // K11
  if (getTensorCores() &&
      failed(verifyTensorCoreRegions(getStep(), getCombine(), getInit())))
    return failure(); // K11
  if (!isPartial())
    return verifyFinish(getFinish(), sum, getExtras(), getOuts());
  if (getOut().getType().getElementType() != sum)
    return emitOpError() << "has partial results in " << sum << ", but out is "
                         << getOut().getType(); // K6
  return success();
}

LogicalResult JoinOp::verify() {
  SmallVector<Axes> all{{"out", getOut(), "mn"}};
  addExtras(all, getExtras(), /*listsRows=*/false);
  return failure(failed(verifyLayouts(*this)) ||
                 failed(verifyAxes(*this, all)));
}

LogicalResult JoinOp::verifyRegions() {
  Region &load = getLoad();
  Type part =
      load.getNumArguments() == 1 ? load.getArgument(0).getType() : nullptr;
  if (!part || !(isa<FloatType>(part) || part.isInteger(32)))
    return emitOpError() << "load takes (" << load.getArgumentTypes()
                         << "), but must take one element of a part";
  Type sum = part.isInteger() ? part : withF32(part);
  return success(
      succeeded(verifyRegion(load, "load", part, sum)) &&
      succeeded(verifyCombine(getCombine(), sum)) &&
      succeeded(verifyFinish(getFinish(), sum, getExtras(), getOut())));
}

static LogicalResult verifyRowOp(RowsOp rows, Operation &op,
                                 DenseSet<Value> &written) {
  auto reduction = dyn_cast<ReduceOp>(op);
  if (reduction ? reduction.getComm() || reduction.getRows() ||
                      !isa<FloatAttr>(reduction.getInit())
                : !isa<MapOp>(op) && !op.hasTrait<WalksRows>())
    return op.emitOpError(
        "is in mc2k.rows, which takes only maps, walks along rows, and "
        "reductions of floats on one rank"); // K7
  SmallVector<Access> accesses = getAccesses(&op);
  unsigned depth = rows.getDepth();
  if (accesses.back().rank() < depth)
    return op.emitOpError() << "has a result with " << accesses.back().rank()
                            << " dimensions, but a row takes " << depth; // K7
  if (op.hasTrait<WalksRows>() && accesses.back().rank() != depth + 1)
    return op.emitOpError()
           << "walks its last dimension, so the depth must be "
           << accesses.back().rank() - 1 << ", not " << depth; // K7
  for (const Access &access : accesses) {
    auto buffer = dyn_cast<MemRefType>(access.value.getType());
    if (!buffer || !buffer.isStrided())
      return op.emitOpError() << "needs buffers with strides, but got "
                              << access.value.getType(); // K7
    if (written.contains(access.value) &&
        access.map.getSliceMap(0, depth) !=
            accesses.back().map.getSliceMap(0, depth))
      return op.emitOpError(
          "reads another row of what an earlier op wrote"); // K8
  }
  written.insert_range(cast<DestinationStyleOpInterface>(op).getDpsInits());
  bool needsPlan = reduction && reduction.getTree();
  if (needsPlan != (rows.getPlan() != nullptr) ||
      (needsPlan && !llvm::hasSingleElement(*rows.getBody())))
    return rows.emitOpError("takes a plan exactly if it holds one reduction "
                            "with a tree or a chain, and no other op"); // K10
  return success();
}

LogicalResult RowsOp::verifyRegions() {
  if (getBody()->empty())
    return emitOpError("needs a map or a reduction"); // K7
  size_t sizes = 0;
  for (Type type : getBody()->getArgumentTypes()) {
    auto local = dyn_cast<MemRefType>(type);
    if (!local || !local.getLayout().isIdentity())
      return emitOpError() << "has a local " << type
                           << ", which is no plain buffer"; // K9
    sizes += local.getNumDynamicDims();
  }
  if (sizes != getLocalSizes().size())
    return emitOpError() << "has " << getLocalSizes().size() << " sizes for "
                         << sizes
                         << " dynamic dimensions of its local buffers"; // K9
  DenseSet<Value> written;
  for (Operation &op : *getBody())
    if (failed(verifyRowOp(*this, op, written)))
      return failure();
  return success();
}

LogicalResult AttentionOp::verify() {
  return failure(failed(verifyLayouts(*this)) ||
                 failed(verifyAttention(*this, getOut())));
}

LogicalResult WriteCacheOp::verify() {
  return failure(failed(verifyLayouts(*this)) ||
                 failed(verifyAxes(*this, getWriteCacheAxes(*this, getOut()))));
}

LogicalResult SampleOp::verify() {
  return failure(failed(verifyLayouts(*this)) ||
                 failed(verifyAxes(*this, getSampleAxes(*this, getOut()))));
}

LogicalResult DequantizeOp::verify() {
  return failure(failed(verifyLayouts(*this, &getWMutable())) ||
                 failed(verifyAxes(*this, getDequantizeAxes(*this, getOut()))));
}

LogicalResult BlockMatmulOp::verify() {
  return failure(
      failed(verifyLayouts(*this)) ||
      failed(verifyAxes(*this, getBlockMatmulAxes(*this, getOut()))));
}

LogicalResult CopyOp::verify() {
  return failure(failed(verifyLayouts(*this)) ||
                 failed(verifyAxes(*this, {{"source", getSource(), "mn"},
                                           {"out", getOut(), "mn"}})));
}

} // namespace mc2::kernel
