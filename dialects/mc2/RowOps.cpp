#include "dialects/mc2/ScalarOps.h"
#include "dialects/mc2/ShapeChecks.h"

#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mc2;

static Axis getRowAxis(Value operand) {
  return {operand, cast<ShapedType>(operand.getType()).getRank() - 1};
}

/// The result follows the first loops, and one more runs along what is read.
static Access accessRow(Value operand, bool followsResult) {
  unsigned last = getRowAxis(operand).position;
  SmallVector<unsigned> loops = llvm::to_vector(llvm::seq(last));
  loops.push_back(followsResult ? last : last + 1);
  return {operand, AffineMap::getMultiDimMapWithTargets(last + 2, loops,
                                                        operand.getContext())};
}

/// `values` are what the body takes and yields, and so have one element type.
static LogicalResult verifyBody(Region &body, ValueRange values) {
  Type element = getElementTypeOrSelf(values.front());
  if (!llvm::all_equal(elementTypes(values)))
    return body.getParentOp()->emitOpError()
           << "has the element types " << TypeRange(elementTypes(values))
           << ", which must be equal";
  if (!isPlainArithmetic(body))
    return body.getParentOp()->emitOpError(
        "cannot look up elements or divide integers in its body");
  return verifyRegion(body, "the body", {element, element}, element);
}

SmallVector<Access> ScanOp::getAccesses() {
  return {accessRow(getInput(), false), accessRow(getOut(), true)};
}

LoopKind ScanOp::getLoopKind(unsigned) { return LoopKind::Chain; }

SmallVector<SizeRelation> ScanOp::getSizeRelations() {
  return {{getRowAxis(getInput()), getRowAxis(getOut())}};
}

LogicalResult ScanOp::verify() {
  return failure(failed(verifyTensorsOrBuffers(*this)) ||
                 failed(verifyAxes(*this, {{"input", getInput(), "*n"},
                                           {"out", getOut(), "*n"}})) ||
                 failed(verifyBody(getBody(), getOperands())));
}

SmallVector<Access> ArgsortOp::getAccesses() {
  return {accessRow(getKeys(), false), accessRow(getOut(), true)};
}

SmallVector<SizeRelation> ArgsortOp::getSizeRelations() {
  return {{getRowAxis(getKeys()), getRowAxis(getOut())}};
}

LogicalResult ArgsortOp::verify() {
  return failure(failed(verifyTensorsOrBuffers(*this)) ||
                 failed(verifyAxes(*this, {{"keys", getKeys(), "*n"},
                                           {"out", getOut(), "*n"}})));
}

SmallVector<Access> ScatterOp::getAccesses() {
  return {accessRow(getOriginal(), true), accessRow(getUpdates(), false),
          accessRow(getIndices(), false), accessRow(getOut(), true)};
}

LoopKind ScatterOp::getLoopKind(unsigned) { return LoopKind::Chain; }

std::optional<IndexUse> ScatterOp::getIndexUse() {
  return IndexUse{static_cast<unsigned>(getRowAxis(getOut()).position), {}};
}

LogicalResult ScatterOp::verify() {
  return failure(
      failed(verifyTensorsOrBuffers(*this)) ||
      failed(verifyAxes(*this, {{"original", getOriginal(), "*n"},
                                {"updates", getUpdates(), "*u"},
                                {"indices", getIndices(), "*u"},
                                {"out", getOut(), "*n"}})) ||
      failed(verifyBody(getBody(), {getOriginal(), getUpdates(), getOut()})));
}
