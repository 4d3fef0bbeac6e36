#include "compiler/analysis/ControlFlow.h"
#include "compiler/conversion/to_ordered/Patterns.h"
#include "compiler/conversion/to_ordered/Pinning.h"
#include "compiler/conversion/to_ordered/Preparation.h"
#include "dialects/mc2/ScalarOps.h"

#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Affine/Utils.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace mc2 {

namespace {

class TensorOps {
public:
  TensorOps(TensorBuilder &b, bool &hasFailed) : b(b), hasFailed(hasFailed) {}

  Value order(Operation *op);

private:
  /// A tensor of `scalar`, which may depend on the `positions` of a body.
  Value generate(const Sizes &sizes, Value scalar, ValueRange positions = {});
  Value applyElementwise(Operation *op);
  Value concatenate(tensor::ConcatOp op);
  Value pad(tensor::PadOp op);
  Value insert(Value part, Value whole, const Sizes &offsets);
  OpFoldResult add(OpFoldResult left, OpFoldResult right);

  TensorBuilder &b;
  bool &hasFailed;
};

} // namespace

Value TensorOps::generate(const Sizes &sizes, Value scalar,
                          ValueRange positions) {
  return b.map({}, sizes, scalar.getType(), [&](ValueRange) {
    Pinner pinner(b, hasFailed);
    for (auto [loop, position] : llvm::enumerate(positions))
      if (!position.use_empty())
        pinner.bind(position, IndexOp::create(b, loop));
    return pinner.finish(pinner.pin(scalar));
  });
}

Value TensorOps::applyElementwise(Operation *op) {
  int64_t rank = rankOf(op->getResult(0));
  SmallVector<Access> inputs;
  for (Value operand : op->getOperands())
    if (isa<TensorType>(operand.getType()))
      inputs.push_back(b.leading(operand, rank));
  return b.map(inputs, b.sizesOf(inputs.front().value),
               getElementTypeOrSelf(op->getResult(0)),
               [&](ValueRange elements) {
                 Pinner pinner(b, hasFailed);
                 auto element = elements.begin();
                 Values operands;
                 for (Value operand : op->getOperands())
                   operands.push_back(isa<TensorType>(operand.getType())
                                          ? *element++
                                          : pinner.pin(operand));
                 return pinner.finish(pinner.apply(op, operands));
               });
}

OpFoldResult TensorOps::add(OpFoldResult left, OpFoldResult right) {
  Value first = getValueOrCreateConstantIndexOp(b, b.getLoc(), left);
  Value second = getValueOrCreateConstantIndexOp(b, b.getLoc(), right);
  return getAsOpFoldResult(b.createOrFold<arith::AddIOp>(first, second));
}

Value TensorOps::insert(Value part, Value whole, const Sizes &offsets) {
  return tensor::InsertSliceOp::create(
      b, part, whole, offsets, b.sizesOf(part),
      Sizes(offsets.size(), b.getIndexAttr(1)));
}

Value TensorOps::concatenate(tensor::ConcatOp op) {
  uint64_t axis = op.getDim();
  Sizes sizes = b.sizesOf(op.getInputs().front());
  Sizes ends{b.getIndexAttr(0)};
  for (Value part : op.getInputs())
    ends.push_back(add(ends.back(), b.sizesOf(part)[axis]));
  sizes[axis] = ends.back();
  Value whole = b.empty(sizes, op.getType().getElementType());
  Sizes offsets(sizes.size(), ends.front());
  for (auto [index, part] : llvm::enumerate(op.getInputs())) {
    offsets[axis] = ends[index];
    // The other sizes come from the whole, which ties those of all parts.
    sizes[axis] = b.sizesOf(part)[axis];
    Type type = RankedTensorType::get(decomposeMixedValues(sizes).first,
                                      op.getType().getElementType());
    whole = tensor::InsertSliceOp::create(
        b, b.createOrFold<tensor::CastOp>(type, part), whole, offsets, sizes,
        Sizes(sizes.size(), b.getIndexAttr(1)));
  }
  return whole;
}

Value TensorOps::pad(tensor::PadOp op) {
  Sizes sizes = b.sizesOf(op.getSource());
  for (auto [size, low, high] :
       llvm::zip_equal(sizes, op.getMixedLowPad(), op.getMixedHighPad()))
    size = add(add(size, low), high);
  Block &body = op.getRegion().front();
  return insert(op.getSource(),
                generate(sizes, body.back().getOperand(0), body.getArguments()),
                op.getMixedLowPad());
}

Value TensorOps::order(Operation *operation) {
  Type type = operation->getResult(0).getType();
  if (auto apply = dyn_cast<affine::AffineApplyOp>(operation)) {
    auto expanded = affine::expandAffineMap(b, b.getLoc(), apply.getMap(),
                                            apply.getOperands());
    return expanded ? expanded->front() : nullptr;
  }
  auto tensor = dyn_cast<RankedTensorType>(type);
  if (!tensor)
    return nullptr;
  auto withSizes = [&](ValueRange dynamic) {
    return getMixedValues(tensor.getShape(), dynamic, b);
  };
  return TypeSwitch<Operation *, Value>(operation)
      .Case([&](tensor::SplatOp op) {
        return generate(withSizes(op.getDynamicSizes()), op.getInput());
      })
      .Case([&](tensor::GenerateOp op) {
        Block &body = op.getBody().front();
        return generate(withSizes(op.getDynamicExtents()),
                        body.back().getOperand(0), body.getArguments());
      })
      .Case([&](tensor::FromElementsOp op) -> Value {
        if (op.getElements().size() != 1)
          return nullptr;
        return generate(withSizes({}), op.getElements().front());
      })
      .Case([&](arith::ConstantOp op) -> Value {
        auto splat = dyn_cast<SplatElementsAttr>(op.getValue());
        if (!splat || !isElementType(splat.getElementType()))
          return nullptr;
        return b.fill(withSizes({}),
                      cast<TypedAttr>(splat.getSplatValue<Attribute>()));
      })
      .Case([&](tensor::ConcatOp op) { return concatenate(op); })
      .Case([&](tensor::PadOp op) { return pad(op); })
      .Default([&](Operation *op) -> Value {
        if (!op->hasTrait<OpTrait::Elementwise>() || op->getNumOperands() == 0)
          return nullptr;
        return applyElementwise(op);
      });
}

void expandReshapes(func::FuncOp function) {
  for (auto op : getProgramOps<tensor::ReshapeOp>(function)) {
    auto type = dyn_cast<RankedTensorType>(op.getType());
    if (!type || !op.getSource().getType().hasRank())
      continue;
    TensorBuilder b(op);
    Values dynamic;
    for (int64_t axis = 0; axis < type.getRank(); ++axis) {
      if (!type.isDynamicDim(axis))
        continue;
      Value size =
          b.createOrFold<tensor::ExtractOp>(op.getShape(), Index(axis).get(b));
      dynamic.push_back(getValueOrCreateCastToIndexLike(
          b, b.getLoc(), b.getIndexType(), size));
    }
    b.replaceWith(b.split(b.merge(op.getSource(), 0, rankOf(op.getSource())), 0,
                          getMixedValues(type.getShape(), dynamic, b)));
  }
}

void populateTensorPatterns(RewritePatternSet &patterns, bool &hasFailed) {
  patterns.add<OrderingPattern>(patterns.getContext(), [&](TensorBuilder &b,
                                                           Operation *op) {
    return op->getNumResults() == 1 ? Values{TensorOps(b, hasFailed).order(op)}
                                    : Values();
  });
}

} // namespace mc2
