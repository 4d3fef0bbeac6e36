#include "dialects/mc2/MatmulForms.h"
#include "dialects/mc2/Ops.h"
#include "dialects/mc2/ShapeChecks.h"

#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mc2;

template <typename Op>
static LogicalResult verifyMatmul(Op op, RowChange rows) {
  auto typeOf = [](Value value) {
    return value ? cast<ShapedType>(value.getType()) : nullptr;
  };
  ShapedType x = typeOf(op.getX()), w = typeOf(op.getW()),
             y = typeOf(op.getY());
  ShapedType bias = typeOf(op.getBias()), residual = typeOf(op.getResidual());
  if (x.getRank() < 2)
    return op.emitOpError()
           << "x is " << x << ", but needs two or more dimensions"; // C1
  if (w.getRank() != 2)
    return op.emitOpError() << "w is " << w << ", but must be a matrix"; // C1
  ShapedType widened =
      y.getElementType().isF32() ? x.clone(y.getElementType()) : x;
  if (failed(verifyElementType(op, x, "w", w)) ||
      failed(verifyResultShape(op, widened, y, rows, /*sameColumns=*/false)) ||
      failed(verifyElementType(op, y, "bias", bias, "y")) ||
      failed(verifyElementType(op, y, "residual", residual, "y")))
    return failure();

  if (op.getOrder() && failed(verifyTensorCoreTypes(
                           op, {x.getElementType(), w.getElementType()})))
    return failure(); // C12

  bool transposed = op.getTransposed();
  StringRef weights = transposed ? "transposed w" : "w";
  int64_t k = w.getDimSize(transposed ? 1 : 0),
          n = w.getDimSize(transposed ? 0 : 1);
  if (differ(x.getShape().back(), k))
    return op.emitOpError()
           << "x has " << x.getShape().back() << " columns but " << weights
           << " has " << k << " rows"; // C3
  if (differ(y.getShape().back(), n))
    return op.emitOpError() << weights << " has " << n << " columns but y has "
                            << y.getShape().back(); // C4
  if (ShapedType::isDynamic(n))
    n = y.getShape().back();
  if (bias && bias.getRank() != 1)
    return op.emitOpError()
           << "bias is " << bias << ", but must be a vector"; // C5
  if (bias && differ(bias.getDimSize(0), n))
    return op.emitOpError() << "bias has " << bias.getDimSize(0)
                            << " elements but y has " << n << " columns"; // C5
  if (residual && failed(verifyCompatibleShape(residual, y)))
    return op.emitOpError()
           << "residual is " << residual << " but y is " << y; // C6
  return success();
}

LogicalResult MatmulOp::verify() {
  return verifyMatmul(*this, RowChange::Same);
}

LogicalResult MatmulAllReduceOp::verify() {
  return verifyMatmul(*this, RowChange::Same);
}

LogicalResult MatmulReduceScatterOp::verify() {
  return verifyMatmul(*this, RowChange::Scattered);
}

LogicalResult AllGatherMatmulOp::verify() {
  if (failed(verifyMatmul(*this, RowChange::Gathered)))
    return failure();
  if (!getGathered())
    return success();
  TensorType x = getX().getType(), gathered = getGathered().getType();
  SmallVector<int64_t> shape(getY().getType().getShape());
  shape.back() = x.getShape().back();
  if (failed(verifyCompatibleShape(gathered.getShape(), shape)))
    return emitOpError() << "gathered is " << gathered << ", but must be "
                         << x.clone(shape); // C9
  return verifyElementType(*this, x, "gathered", gathered);
}

LogicalResult MatmulAllReduceAddRmsNormOp::verify() {
  if (failed(verifyMatmul(*this, RowChange::Same)))
    return failure();
  return verifyAxes(*this, {{"y", getY(), "*n"}, {"gamma", getGamma(), "n"}});
}

void Int8MatmulOp::getEffects(
    SmallVectorImpl<MemoryEffects::EffectInstance> &effects) {
  for (OpOperand &comm : getCommMutable())
    effects.emplace_back(MemoryEffects::Write::get(), &comm);
}

LogicalResult Int8MatmulOp::verify() {
  if (failed(verifyAcross(*this, getComm(), getCollective()))) // C11
    return failure();
  if (int64_t terms = getW().getType().getDimSize(0); terms > maxTerms)
    return emitOpError() << "K is " << terms << ", but a sum of more than "
                         << maxTerms << " terms could overflow an i32"; // C10
  bool scatters = getCollective() == Collective::ReduceScatter;
  return verifyAxes(*this, {{"x", getX(), scatters ? "?k" : "mk"},
                            {"w", getW(), "kn"},
                            {"scale", getScale(), "n"},
                            {"token_scale", getTokenScale(), "m"},
                            {"bias", getBias(), "n"},
                            {"residual", getResidual(), "mn"},
                            {"y", getY(), "mn"}});
}

LogicalResult AllReduceOp::verify() {
  return verifyResultShape(*this, getX().getType(), getY().getType(),
                           RowChange::Same,
                           /*sameColumns=*/true);
}

LogicalResult ReduceScatterOp::verify() {
  return verifyResultShape(*this, getX().getType(), getY().getType(),
                           RowChange::Scattered, /*sameColumns=*/true);
}

LogicalResult AllGatherOp::verify() {
  return verifyResultShape(*this, getX().getType(), getY().getType(),
                           RowChange::Gathered, /*sameColumns=*/true);
}
