#include "dialects/mc2/MatmulForms.h"

#include "dialects/mc2/ScalarOps.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/Matchers.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/Transforms/RegionUtils.h"

using namespace mlir;

namespace mc2 {

static Operation *yielded(Region &region) {
  return region.front().back().getOperand(0).getDefiningOp();
}

bool isInt8Dot(Region &step, Region &combine, TypedAttr init) {
  using namespace matchers;
  if (step.getNumArguments() != 3 || !matchPattern(init, m_Zero()))
    return false;
  auto widened = [&](unsigned input) {
    return m_Op<arith::ExtSIOp>(m_Val(step.getArgument(input)));
  };
  return yielded(step) && yielded(combine) &&
         step.getArgument(0).getType().isInteger(8) &&
         step.getArgument(1).getType().isInteger(8) &&
         m_Op<arith::AddIOp>(m_Val(step.getArgument(2)),
                             m_Op<arith::MulIOp>(widened(0), widened(1)))
             .match(yielded(step)) &&
         m_Op<arith::AddIOp>(m_Val(combine.getArgument(0)),
                             m_Val(combine.getArgument(1)))
             .match(yielded(combine));
}

LogicalResult verifyTensorCoreTypes(Operation *op, TypeRange factors) {
  if (factors.size() == 2 && factors[0] == factors[1] &&
      isa<BFloat16Type, Float16Type>(factors[0]))
    return success();
  return op->emitOpError() << "has the order tensor_cores, which multiplies "
                              "bf16 by bf16 or f16 by f16, but got "
                           << factors;
}

LogicalResult verifyTensorCoreRegions(Region &step, Region &combine,
                                      TypedAttr init) {
  using namespace matchers;
  Operation *op = step.getParentOp();
  if (failed(verifyTensorCoreTypes(
          op, TypeRange(ValueRange(step.getArguments().drop_back())))))
    return failure();
  auto widened = [&](unsigned input) {
    return m_Op<arith::ExtFOp>(m_Val(step.getArgument(input)));
  };
  if (matchPattern(init, m_PosZeroFloat()) && yielded(step) &&
      yielded(combine) &&
      m_Op<math::FmaOp>(widened(0), widened(1), m_Val(step.getArgument(2)))
          .match(yielded(step)) &&
      m_Op<arith::AddFOp>(m_Val(combine.getArgument(0)),
                          m_Val(combine.getArgument(1)))
          .match(yielded(combine)))
    return success();
  return op->emitOpError(
      "has the order tensor_cores, so it must start from +0, step by a fused "
      "multiply-add of its widened inputs, and combine by an addition");
}

bool isClosed(Region &region) {
  SetVector<Value> captured;
  getUsedValuesDefinedAbove(region, captured);
  return isPlainArithmetic(region) && llvm::all_of(captured, [](Value value) {
           return matchPattern(value, m_Constant());
         });
}

bool isMatmul(ReduceOp op) {
  SmallVector<Access> accesses = op.getAccesses();
  const Access &out = accesses.back();
  std::optional<unsigned> k = op.getReducedLoop();
  if (!k || !op.getTree() || op.getInputs().size() != 2 || out.rank() == 0 ||
      !isClosed(op.getStep()) || !isClosed(op.getCombine()))
    return false;
  unsigned n = out.map.getDimPosition(out.rank() - 1);
  auto holdsFloats = [](Value input) {
    return isa<FloatType>(getElementTypeOrSelf(input));
  };
  bool hasTiles = isa<FloatAttr>(op.getInit())
                      ? llvm::all_of(op.getInputs(), holdsFloats)
                      : isInt8Dot(op.getStep(), op.getCombine(), op.getInit());
  return hasTiles && accesses[0].endsWith(*k) && !accesses[0].axisOf(n) &&
         accesses[1].axisOf(*k) && accesses[1].axisOf(n) &&
         llvm::all_of(ArrayRef(accesses).drop_front(2),
                      [&](const Access &access) {
                        return access.endsWith(n) || !access.axisOf(n);
                      });
}

static std::optional<ReduceForm> matchInputs(ReduceOp op) {
  ArrayRef<AffineExpr> out = op.getOutMap().getResults();
  std::optional<unsigned> loop = op.getReducedLoop();
  if (!loop) {
    if (op.getInputs().size() == 1 && op.getMap(0) == op.getOutMap() &&
        isa<FloatType>(getElementTypeOrSelf(op.getInputs()[0])) &&
        isa<FloatAttr>(op.getInit()))
      return ReduceForm::RankSum;
    return std::nullopt;
  }
  if (!isMatmul(op))
    return std::nullopt;
  AffineExpr k = getAffineDimExpr(*loop, op.getContext()), n = out.back();
  SmallVector<AffineExpr> lhs(out.drop_back());
  lhs.push_back(k);
  if (out.size() < 2 || op.getMap(0).getResults() != ArrayRef(lhs))
    return std::nullopt;
  if (op.getMap(1).getResults() == ArrayRef({k, n}))
    return ReduceForm::Matmul;
  if (op.getMap(1).getResults() == ArrayRef({n, k}))
    return ReduceForm::TransposedMatmul;
  return std::nullopt;
}

std::optional<ReduceForm> classify(ReduceOp op) {
  std::optional<ReduceForm> form = matchInputs(op);
  ArrayRef<AffineExpr> out = op.getOutMap().getResults();
  for (unsigned extra = 0; extra < op.getExtras().size(); ++extra) {
    ArrayRef<AffineExpr> indices =
        op.getMap(op.getInputs().size() + extra).getResults();
    if (indices != out && indices != out.take_back() && !isColumn(op, extra))
      form.reset();
  }
  return form;
}

bool isColumn(ReduceOp op, unsigned extra) {
  ArrayRef<AffineExpr> out = op.getOutMap().getResults();
  return out.size() == 2 &&
         op.getMap(op.getInputs().size() + extra).getResults() ==
             out.take_front();
}

} // namespace mc2
