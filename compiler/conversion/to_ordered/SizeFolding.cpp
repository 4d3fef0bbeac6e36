#include "abi/kernel_abi.h"
#include "compiler/analysis/ControlFlow.h"
#include "compiler/analysis/SizeAnalysis.h"
#include "compiler/conversion/to_ordered/Preparation.h"
#include "dialects/mc2/AttributeNames.h"
#include "dialects/mc2/ScalarOps.h"

#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;

namespace mc2 {

namespace {

/// A constant that is not negative, times classes of sizes.
struct Product {
  int64_t constant = 1;
  SmallVector<unsigned, 2> factors;
};
using Known = std::optional<Product>;

class SizeFolder {
public:
  SizeFolder(func::FuncOp function, const SizeAnalysis &sizes);
  void visit(Operation *op);

private:
  Known ofDimension(Value tensor, int64_t axis);
  Known of(Value integer) const;
  Known of(AffineExpr expression, affine::AffineApplyOp apply) const;
  Known evaluate(Operation *op);
  Value build(Emitter &b, const Product &product, Type type);
  Value simplify(Emitter &b, Operation *op, const Known &result);

  const SizeAnalysis &sizes;
  DenseMap<Value, Product> values;
  DenseMap<unsigned, Product> classes;
  /// For each factor, a dimension that has its size.
  DenseMap<unsigned, Axis> holders;
};

} // namespace

static Known ofConstant(std::optional<int64_t> value) {
  // Any larger one could make a product of sizes wrap.
  constexpr int64_t limit = int64_t{1} << 31;
  return value && *value >= 0 && *value < limit ? Known(Product{*value})
                                                : std::nullopt;
}

static Known multiply(const Known &left, const Known &right) {
  if (!left || !right ||
      left->factors.size() + right->factors.size() > MC2_MAX_DIMS)
    return std::nullopt;
  Known product = ofConstant(left->constant * right->constant);
  if (product) {
    product->factors = left->factors;
    product->factors.append(right->factors);
  }
  return product;
}

/// Returns nothing if there may be a remainder.
static Known divide(Known left, const Known &right) {
  if (!left || !right || right->constant == 0 ||
      left->constant % right->constant != 0)
    return std::nullopt;
  left->constant /= right->constant;
  for (unsigned factor : right->factors) {
    auto *same = llvm::find(left->factors, factor);
    if (same == left->factors.end())
      return std::nullopt;
    left->factors.erase(same);
  }
  return left;
}

SizeFolder::SizeFolder(func::FuncOp function, const SizeAnalysis &sizes)
    : sizes(sizes) {
  for (Value argument : function.getArguments())
    if (auto type = dyn_cast<RankedTensorType>(argument.getType()))
      for (int64_t axis = 0; axis < type.getRank(); ++axis)
        ofDimension(argument, axis);
}

Known SizeFolder::ofDimension(Value tensor, int64_t axis) {
  unsigned dimension = sizes.dimensionOf(tensor, axis);
  if (std::optional<int64_t> size = sizes.getDimensions()[dimension].size)
    return ofConstant(size);
  if (auto known = classes.find(dimension); known != classes.end())
    return known->second;
  // A tensor in a loop or a branch cannot be asked after it.
  if (!isa<func::FuncOp>(tensor.getParentBlock()->getParentOp()))
    return std::nullopt;
  holders[dimension] = {tensor, axis};
  return classes[dimension] = {1, {dimension}};
}

Known SizeFolder::of(Value integer) const {
  auto known = values.find(integer);
  return known != values.end() ? known->second
                               : ofConstant(getConstantIntValue(integer));
}

Known SizeFolder::of(AffineExpr expression, affine::AffineApplyOp apply) const {
  if (auto constant = dyn_cast<AffineConstantExpr>(expression))
    return ofConstant(constant.getValue());
  if (auto dim = dyn_cast<AffineDimExpr>(expression))
    return of(apply.getDimOperands()[dim.getPosition()]);
  if (auto symbol = dyn_cast<AffineSymbolExpr>(expression))
    return of(apply.getSymbolOperands()[symbol.getPosition()]);
  if (expression.getKind() != AffineExprKind::Mul &&
      expression.getKind() != AffineExprKind::FloorDiv)
    return std::nullopt;
  auto binary = cast<AffineBinaryOpExpr>(expression);
  Known left = of(binary.getLHS(), apply), right = of(binary.getRHS(), apply);
  return expression.getKind() == AffineExprKind::Mul ? multiply(left, right)
                                                     : divide(left, right);
}

static bool isQuotient(Operation *op) {
  return isDivision(op) && !isa<arith::RemSIOp, arith::RemUIOp>(op);
}

Known SizeFolder::evaluate(Operation *op) {
  Type type = op->getResult(0).getType();
  if (!type.isIndex() && !type.isInteger(64))
    return std::nullopt;
  if (auto dim = dyn_cast<tensor::DimOp>(op))
    return ofDimension(dim.getSource(), dim.getConstantIndex().value_or(0));
  if (auto apply = dyn_cast<affine::AffineApplyOp>(op))
    return of(apply.getMap().getResult(0), apply);
  if (isa<arith::IndexCastOp>(op))
    return of(op->getOperand(0));
  if (isa<arith::MulIOp>(op))
    return multiply(of(op->getOperand(0)), of(op->getOperand(1)));
  return isQuotient(op) ? divide(of(op->getOperand(0)), of(op->getOperand(1)))
                        : std::nullopt;
}

Value SizeFolder::build(Emitter &b, const Product &product, Type type) {
  Index size = b.index(Index(product.constant).get(b));
  for (unsigned factor : product.factors) {
    Axis holder = holders.at(factor);
    size =
        b.index(tensor::DimOp::create(b, holder.value, holder.position)) * size;
  }
  return type.isIndex() ? size.get(b)
                        : b.createOrFold<arith::IndexCastOp>(type, size.get(b));
}

/// Returns null if `op` stays.
Value SizeFolder::simplify(Emitter &b, Operation *op, const Known &result) {
  using arith::CmpIPredicate;
  if (result && (isQuotient(op) || isa<affine::AffineApplyOp>(op)))
    return build(b, *result, op->getResult(0).getType());
  if (auto test = dyn_cast<arith::CmpIOp>(op);
      test && of(test.getLhs()) && isZeroInteger(test.getRhs()) &&
      llvm::is_contained({CmpIPredicate::slt, CmpIPredicate::sge},
                         test.getPredicate()))
    return arith::ConstantOp::create(
        b, b.getBoolAttr(test.getPredicate() == CmpIPredicate::sge));
  auto isConstant = [](Value value) {
    return matchPattern(value, m_Constant());
  };
  if (auto choice = dyn_cast<arith::SelectOp>(op);
      choice && isConstant(choice.getCondition()))
    return isZeroInteger(choice.getCondition()) ? choice.getFalseValue()
                                                : choice.getTrueValue();
  Values folded;
  if (isa<arith::ExtUIOp, arith::AddIOp, arith::CmpIOp, arith::IndexCastOp>(
          op) &&
      llvm::all_of(op->getOperands(), isConstant) &&
      succeeded(b.tryFold(op, folded)) && !folded.empty())
    return folded.front();
  return nullptr;
}

void SizeFolder::visit(Operation *op) {
  if (auto merge = dyn_cast<tensor::CollapseShapeOp>(op))
    for (auto [axis, group] :
         llvm::enumerate(merge.getReassociationIndices())) {
      Known product = Product();
      for (int64_t part : group)
        product = multiply(product, ofDimension(merge.getSrc(), part));
      if (product)
        classes.try_emplace(
            sizes.dimensionOf(merge, static_cast<int64_t>(axis)), *product);
    }
  if (op->getNumResults() != 1 || !op->getResult(0).getType().isIntOrIndex() ||
      op->hasAttr(attr::meant) || isa<arith::ConstantOp>(op))
    return;
  Value value = op->getResult(0);
  Known result = evaluate(op);
  // A check in a loop or a branch does not hold where that is skipped.
  if (result && isa<func::FuncOp>(op->getParentOp()))
    classes.try_emplace(sizes.dimensionOf(value), *result);
  Emitter b(op);
  if (Value simpler = simplify(b, op, result)) {
    value.replaceAllUsesWith(simpler);
    value = simpler;
  }
  if (result)
    values[value] = *result;
}

LogicalResult foldSizes(func::FuncOp function) {
  SmallVector<Operation *> program = getProgram(function);
  if (llvm::none_of(program, [](Operation *op) {
        return isQuotient(op) ||
               isa<arith::SelectOp, affine::AffineApplyOp>(op);
      }))
    return success();
  std::optional<SizeAnalysis> sizes = SizeAnalysis::run(function);
  if (!sizes)
    return failure();
  SizeFolder folder(function, *sizes);
  for (Operation *op : program)
    folder.visit(op);
  for (auto check : getProgramOps<RequireOp>(function))
    if (matchPattern(check.getCondition(), m_One()))
      check.erase();
  return success();
}

} // namespace mc2
