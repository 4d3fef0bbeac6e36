#include "dialects/mc2/LayerAxes.h"
#include "dialects/mc2/MatmulForms.h"

#include "mlir/IR/Matchers.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/Interfaces/ShapedOpInterfaces.h"

using namespace mlir;
using namespace mc2;

LogicalResult RmsNormOp::verify() {
  return verifyAxes(*this, {{"x", getX(), "*n"}, {"gamma", getGamma(), "n"}});
}

LogicalResult LayerNormOp::verify() {
  return verifyAxes(*this, {{"x", getX(), "*n"},
                            {"gamma", getGamma(), "n"},
                            {"beta", getBeta(), "n"}});
}

LogicalResult SumOp::verify() {
  return verifyAxes(*this, {{"x", getX(), "*n"}, {"y", getY(), "*"}});
}

LogicalResult MeanOp::verify() {
  return verifyAxes(*this, {{"x", getX(), "*n"}, {"y", getY(), "*"}});
}

LogicalResult RotaryOp::verify() {
  if (failed(verifyAxes(*this, {{"x", getX(), "*hd"},
                                {"positions", getPositions(), "*"},
                                {"frequencies", getFrequencies(), "f"}})))
    return failure();
  int64_t size = getX().getType().getShape().back();
  int64_t pairs = getFrequencies().getType().getDimSize(0);
  if (ShapedType::isStatic(size) && size % 2 != 0)
    return emitOpError() << "x has heads of " << size
                         << " elements, which do not pair up";
  if (ShapedType::isStatic(pairs) && differ(size, 2 * pairs))
    return emitOpError() << "x has heads of " << size
                         << " elements, but there are " << pairs
                         << " frequencies";
  return success();
}

LogicalResult BatchMatmulOp::verify() {
  return verifyAxes(*this, {{"x", getX(), "*mk"},
                            {"w", getW(), getTransposed() ? "*nk" : "*kn"},
                            {"y", getY(), "*mn"}});
}

//===----------------------------------------------------------------------===//
// Attention
//===----------------------------------------------------------------------===//

LogicalResult AttentionOp::verify() { return verifyAttention(*this, getY()); }

bool AttentionIntoOp::mayBroadcast(Value operand) {
  return operand == getMask() || operand == getKeep();
}

LogicalResult AttentionIntoOp::verify() {
  return success(succeeded(verifyTensorsOrBuffers(*this)) &&
                 succeeded(verifyAttention(*this, getOut())));
}

/// The last three are those of a table.
static constexpr StringLiteral attentionLoops = "bhiegjdprn";

SmallVector<Access> AttentionIntoOp::getAccesses() {
  return toAccesses(getAttentionAxes(*this, getOut()),
                    attentionLoops.drop_back(getTable() ? 0 : 3));
}

LoopKind AttentionIntoOp::getLoopKind(unsigned loop) {
  switch (attentionLoops[loop]) {
  case 'g':
    return LoopKind::Group;
  case 'j':
    return LoopKind::Chain;
  case 'd':
    return LoopKind::Reduction;
  default:
    return LoopKind::Lookup;
  }
}

LayoutNeed AttentionIntoOp::getLayoutNeed(OpOperand &) {
  return LayoutNeed::ContiguousRows;
}

LogicalResult WriteCacheOp::verify() {
  return verifyAxes(*this, getWriteCacheAxes(*this, getY()));
}

LogicalResult WriteCacheIntoOp::verify() {
  return success(
      succeeded(verifyTensorsOrBuffers(*this)) &&
      succeeded(verifyAxes(*this, getWriteCacheAxes(*this, getOut()))));
}

SmallVector<Access> WriteCacheIntoOp::getAccesses() {
  return toAccesses(getWriteCacheAxes(*this, getOut()), "pgjdbirn");
}

LoopKind WriteCacheIntoOp::getLoopKind(unsigned) { return LoopKind::Lookup; }

LayoutNeed WriteCacheIntoOp::getLayoutNeed(OpOperand &) {
  return LayoutNeed::ContiguousRows;
}

//===----------------------------------------------------------------------===//
// Sampling
//===----------------------------------------------------------------------===//

LogicalResult SampleOp::verify() {
  return verifyAxes(*this, getSampleAxes(*this, getY()));
}

LogicalResult SampleIntoOp::verify() {
  return success(succeeded(verifyTensorsOrBuffers(*this)) &&
                 succeeded(verifyAxes(*this, getSampleAxes(*this, getOut()))));
}

SmallVector<Access> SampleIntoOp::getAccesses() {
  return toAccesses(getSampleAxes(*this, getOut()), "rv");
}

LogicalResult DequantizeOp::verify() {
  return verifyAxes(*this, getDequantizeAxes(*this, getY()));
}

LogicalResult DequantizeIntoOp::verify() {
  return success(
      succeeded(verifyTensorsOrBuffers(*this)) &&
      succeeded(verifyAxes(*this, getDequantizeAxes(*this, getOut()))));
}

SmallVector<Access> DequantizeIntoOp::getAccesses() {
  return toAccesses(getDequantizeAxes(*this, getOut()), "kng");
}

LoopKind DequantizeIntoOp::getLoopKind(unsigned) { return LoopKind::Lookup; }

/// A row's position picks its scales, unless all rows share them.
std::optional<IndexUse> DequantizeIntoOp::getIndexUse() {
  bool hasGroups = !matchPattern(getGroup(), m_Zero());
  return IndexUse{0, hasGroups ? getFirstRow() : nullptr};
}

LayoutNeed DequantizeIntoOp::getLayoutNeed(OpOperand &operand) {
  return &operand == &getWMutable() ? LayoutNeed::AnyStrides
                                    : LayoutNeed::Matrix;
}

std::optional<int64_t>
DequantizeIntoOp::getPackedColumnAxis(OpOperand &operand) {
  auto isWeights = [](OpOperand &use) {
    auto matmul = dyn_cast<ReduceOp>(use.getOwner());
    return matmul ? use.getOperandNumber() == 1 &&
                        classify(matmul) == ReduceForm::Matmul
                  : isa<ShapedDimOpInterface>(use.getOwner());
  };
  if (&operand == &getWMutable() && getResult() &&
      llvm::all_of(getResult().getUses(), isWeights))
    return 1;
  return std::nullopt;
}

OperandKind DequantizeIntoOp::getOperandKind(OpOperand &operand) {
  return &operand == &getWMutable() || isDpsInit(&operand)
             ? OperandKind::Data
             : OperandKind::Scales;
}

//===----------------------------------------------------------------------===//
// Matmuls in blocks
//===----------------------------------------------------------------------===//

LogicalResult BlockMatmulOp::verify() {
  return verifyAxes(*this, getBlockMatmulAxes(*this, getY()));
}

LogicalResult BlockMatmulIntoOp::verify() {
  return success(
      succeeded(verifyTensorsOrBuffers(*this)) &&
      succeeded(verifyAxes(*this, getBlockMatmulAxes(*this, getOut()))));
}

SmallVector<Access> BlockMatmulIntoOp::getAccesses() {
  return toAccesses(getBlockMatmulAxes(*this, getOut()), "mpckbq");
}

LayoutNeed BlockMatmulIntoOp::getLayoutNeed(OpOperand &) {
  return LayoutNeed::ContiguousRows;
}
