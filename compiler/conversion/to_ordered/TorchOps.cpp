#include "compiler/conversion/to_ordered/TorchOps.h"

#include "compiler/analysis/ControlFlow.h"
#include "compiler/conversion/to_ordered/Pinning.h"
#include "compiler/conversion/to_ordered/Preparation.h"
#include "dialects/mc2/ScalarOps.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/IR/Verifier.h"

using namespace mlir;
using namespace mlir::arith;

namespace mc2 {

Loops withLast(int64_t rank, int64_t axis) {
  Loops order = loopRange(0, rank);
  std::rotate(order.begin() + axis, order.begin() + axis + 1, order.end());
  return order;
}

LogicalResult pinCombiner(TensorBuilder &b, Region &source, Type element,
                          Region &body) {
  auto yield = dyn_cast<tm::YieldOp>(source.front().back());
  SmallVector<Type> types(2, element);
  if (!yield || yield.getValue().getType() != element ||
      !llvm::equal(source.getArgumentTypes(), types))
    return source.getParentOp()->emitOpError()
           << "needs a body that makes one " << element << " of two";
  bool hasFailed = false;
  b.fill(body, types, [&](ValueRange elements) {
    Pinner pinner(b, hasFailed);
    for (auto [given, own] : llvm::zip_equal(source.getArguments(), elements))
      pinner.bind(given, own);
    YieldOp::create(b, pinner.finish(pinner.pin(yield.getValue())));
  });
  return failure(hasFailed || failed(verify(body.getParentOp())));
}

static Values refuse(Operation *op, const Twine &reason) {
  op->emitOpError(reason);
  return {};
}

/// Each matrix is a sequence with one head.
static Values orderAttention(TensorBuilder &b, tm::AttentionOp op) {
  Values inputs = op.getInputs();
  if (inputs.size() < 3 || inputs.size() > 4 ||
      llvm::any_of(inputs, [](Value input) { return rankOf(input) != 3; }))
    return refuse(op, "needs queries, keys, values and at most a mask, with 3 "
                      "dimensions each");
  Value mask, keep;
  if (inputs.size() == 4) {
    // mc2's mask could broadcast, so only this tells the proof that it does
    // not.
    for (int64_t axis : {0, 1}) {
      Index own = b.index(tensor::DimOp::create(b, inputs[3], axis));
      Index wanted = b.index(tensor::DimOp::create(b, inputs[0], axis));
      b.require(own == wanted,
                "the mask has the size %d where the queries have %d",
                {own, wanted});
    }
    (getElementTypeOrSelf(inputs[3]).isInteger(1) ? keep : mask) =
        b.merge(inputs[3], 1, 0);
  }
  Value scale;
  if (std::optional<APFloat> given = op.getScale()) {
    scale = b.constant(static_cast<float>(given->convertToDouble()));
  } else {
    Value size = IndexCastOp::create(b, b.getI64Type(),
                                     tensor::DimOp::create(b, inputs[0], 2));
    scale = math::RsqrtOp::create(b, SIToFPOp::create(b, b.getF32Type(), size));
  }
  Value q = b.merge(inputs[0], 1, 0), k = b.merge(inputs[1], 1, 0),
        v = b.merge(inputs[2], 1, 0);
  Sizes sizes = b.sizesOf(q);
  sizes.back() = b.sizesOf(v).back();
  Value out = b.empty(sizes, getElementTypeOrSelf(op.getOut()));
  auto attention = AttentionIntoOp::create(
      b, out.getType(), q, k, v, scale, /*causal=*/nullptr,
      /*lengths=*/nullptr, /*positions=*/nullptr, mask, keep,
      /*window=*/nullptr, /*table=*/nullptr, /*requests=*/nullptr, out);
  if (failed(verify(attention)))
    return {};
  return {b.split(attention.getResult(), 1, {})};
}

static Values orderScan(TensorBuilder &b, tm::ScanOp op) {
  if (!op.getInclusive() || op.getNumResults() != 2 ||
      !op.getResult(1).use_empty())
    return refuse(op, "must be inclusive, and its second result unused");
  Loops order =
      withLast(rankOf(op.getInput()), static_cast<int64_t>(op.getDimension()));
  Value rows = b.permute(op.getInput(), order);
  Value out = b.empty(b.sizesOf(rows), getElementTypeOrSelf(rows));
  auto scan = ScanOp::create(b, out.getType(), rows, out);
  if (failed(pinCombiner(b, op.getRegion(), getElementTypeOrSelf(rows),
                         scan.getBody())))
    return {};
  return {b.unpermute(scan.getResult(), order), op.getOuts().back()};
}

/// An integer in the order of `element`. As in PyTorch, the zeros are equal and
/// NaN is the largest.
static Value toKey(TensorBuilder &b, Value element, bool isUnsigned) {
  auto integer = [&](int64_t value) -> Value {
    return ConstantIntOp::create(b, value, 64);
  };
  Type i64 = b.getI64Type();
  if (element.getType() == i64)
    return isUnsigned ? XOrIOp::create(b, element, integer(INT64_MIN))
                      : element;
  if (!isa<FloatType>(element.getType()))
    return isUnsigned ? ExtUIOp::create(b, i64, element).getResult()
                      : ExtSIOp::create(b, i64, element).getResult();
  Value bits =
      BitcastOp::create(b, b.getI32Type(), b.round(element, b.getF32Type()));
  bits = ExtSIOp::create(b, i64, bits);
  Value negated = SubIOp::create(b, integer(INT32_MIN), bits);
  Value isNegative = CmpIOp::create(b, CmpIPredicate::slt, bits, integer(0));
  return SelectOp::create(b, isNegative, negated, bits);
}

static Values orderSort(TensorBuilder &b, tm::SortOp op) {
  Block &body = op.getRegion().front();
  Operation &test = body.front();
  auto floats = dyn_cast<CmpFOp>(test);
  auto integers = dyn_cast<CmpIOp>(test);
  StringRef predicate = floats ? stringifyCmpFPredicate(floats.getPredicate())
                        : integers
                            ? stringifyCmpIPredicate(integers.getPredicate())
                            : "";
  bool descends = predicate.ends_with("ge");
  Value first = op.getInputs().front();
  Type type = getElementTypeOrSelf(first);
  if ((!descends && !predicate.ends_with("le")) || body.getNumArguments() < 2 ||
      !llvm::equal(test.getOperands(), body.getArguments().take_front(2)) ||
      !llvm::equal(body.back().getOperands(), test.getResults()) ||
      type.isF64() || type.isIndex() ||
      llvm::any_of(op.getInputs(),
                   [&](Value input) { return rankOf(input) != rankOf(first); }))
    return refuse(op, "needs tensors of one shape, and must compare two "
                      "elements of the first "
                      "by <= or >=, in any type but f64 and index");

  int64_t rank = rankOf(first);
  Loops order = withLast(rank, static_cast<int64_t>(op.getDimension()));
  Value rows = b.permute(first, order);
  Sizes sizes = b.sizesOf(rows);
  Value keys = b.map(
      b.leading(rows, rank), sizes, b.getI64Type(),
      [&](ValueRange element) -> Value {
        Value key =
            toKey(b, element.front(), integers && predicate.starts_with("u"));
        return descends
                   ? XOrIOp::create(b, key, ConstantIntOp::create(b, -1, 64))
                   : key;
      });
  Value out = b.empty(sizes, b.getI64Type());
  Value places = b.unpermute(
      ArgsortOp::create(b, out.getType(), keys, out).getResult(), order);
  return llvm::map_to_vector(op.getInputs(), [&](Value input) {
    // The input is there only to tie its sizes to the others'.
    return b.map(
        {b.leading(places, rank), b.leading(input, rank)}, b.sizesOf(first),
        getElementTypeOrSelf(input), [&](ValueRange place) -> Value {
          Values indices;
          for (unsigned axis = 0; axis < rank; ++axis)
            indices.push_back(
                axis == op.getDimension()
                    ? IndexCastOp::create(b, b.getIndexType(), place.front())
                          .getResult()
                    : IndexOp::create(b, axis).getResult());
          return tensor::ExtractOp::create(b, input, indices);
        });
  });
}

static Values order(TensorBuilder &b, Operation *op) {
  if (op->getNumOperands() == 0 ||
      !llvm::all_of(op->getOperandTypes(), [](Type type) {
        return isElementType(getElementTypeOrSelf(type));
      }))
    return refuse(op,
                  "needs tensors of f64, f32, bf16, f16 or signless integers");
  if (auto axis = op->getAttrOfType<IntegerAttr>("dimension");
      axis && axis.getValue().uge(rankOf(op->getOperand(0))))
    return refuse(op, "works along dimension " + Twine(axis.getInt()) +
                          ", which its tensor lacks");
  if (auto attention = dyn_cast<tm::AttentionOp>(op))
    return orderAttention(b, attention);
  if (auto scan = dyn_cast<tm::ScanOp>(op))
    return orderScan(b, scan);
  if (auto sort = dyn_cast<tm::SortOp>(op))
    return orderSort(b, sort);
  Value result = orderScatter(b, cast<tm::ScatterOp>(op));
  return result ? Values{result} : Values();
}

LogicalResult orderTorchOps(func::FuncOp function) {
  for (Operation *op : getProgram(function)) {
    if (!isa<tm::AttentionOp, tm::ScanOp, tm::ScatterOp, tm::SortOp>(op))
      continue;
    TensorBuilder b(op);
    Values results = order(b, op);
    if (results.empty())
      return failure();
    ValueRange values = results;
    if (!llvm::equal(op->getResultTypes(), values.getTypes(),
                     [](Type stated, Type own) {
                       return tensor::CastOp::areCastCompatible(own, stated);
                     }))
      return op->emitOpError() << "must give " << TypeRange(values);
    b.replaceWith(results);
  }
  return success();
}

} // namespace mc2
