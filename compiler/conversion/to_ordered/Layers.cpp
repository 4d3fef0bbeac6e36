#include "compiler/conversion/to_ordered/Patterns.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;
using namespace mlir::arith;

namespace mc2 {

namespace {

/// Ops along the last dimension of `x`. Their bodies take an element of `x`,
/// and then one of each of `others`: a tensor like `x`, or a value for each
/// row.
class RowsOf {
public:
  RowsOf(TensorBuilder &b, Value x)
      : b(b), x(x), loops(rankOf(x)), sizes(b.sizesOf(x)),
        columns(tensor::DimOp::create(b, x, loops - 1)) {}

  Value reduce(ValueRange others, Reduction reduction) {
    reduction.inputs = accessesOf(others);
    reduction.sizes.assign(sizes.begin(), sizes.end() - 1);
    reduction.order = b.getAttr<RowAttr>();
    if (!reduction.element)
      reduction.element = b.getF32Type();
    return b.reduce(reduction);
  }
  /// `vectors`, which have an element for each column, come last in the body.
  Value map(ValueRange others, ValueRange vectors, Type element, Body body) {
    SmallVector<Access> inputs = accessesOf(others);
    for (Value vector : vectors)
      inputs.push_back(b.access(vector, loops, loopRange(loops - 1, loops)));
    return b.compute(inputs, sizes, element, body);
  }

  /// Within a body: `sum / n`.
  Value average(Value sum) {
    Value count = IndexCastOp::create(b, b.getI64Type(), columns);
    return DivFOp::create(b, sum, SIToFPOp::create(b, b.getF32Type(), count));
  }
  /// Within a body: `1 / sqrt(sum / n + epsilon)`.
  Value inverseRoot(Value sum, Value epsilon) {
    Value root =
        math::SqrtOp::create(b, AddFOp::create(b, average(sum), epsilon));
    return DivFOp::create(b, b.constant(1), root);
  }
  Value mean(Type element) {
    return reduce({}, {.element = element, .finish = [&](ValueRange sum) {
                         return average(sum.front());
                       }});
  }
  Value max() { return reduce({}, {.combiner = Combiner::Max}); }

private:
  SmallVector<Access> accessesOf(ValueRange others) {
    SmallVector<Access> accesses{b.leading(x, loops)};
    for (Value other : others)
      accesses.push_back(b.leading(other, loops));
    return accesses;
  }

  TensorBuilder &b;
  Value x;
  int64_t loops;
  Sizes sizes;
  Value columns;
};

} // namespace

static Value subtract(TensorBuilder &b, ValueRange operands) {
  return SubFOp::create(b, operands[0], operands[1]);
}

Value createRmsNorm(TensorBuilder &b, Value x, Value gamma, Value epsilon) {
  RowsOf rows(b, x);
  Value scale = rows.reduce(
      {},
      {.step = [&](ValueRange terms) { return b.fmaStep(terms); },
       .finish =
           [&](ValueRange sum) { return rows.inverseRoot(sum[0], epsilon); }});
  return rows.map(scale, gamma, getElementTypeOrSelf(x), [&](ValueRange in) {
    return MulFOp::create(b, MulFOp::create(b, in[0], in[1]), in[2]);
  });
}

static Value createLayerNorm(TensorBuilder &b, LayerNormOp op) {
  RowsOf rows(b, op.getX());
  Value mean = rows.mean(b.getF32Type());
  Value scale = rows.reduce(
      mean,
      {.step =
           [&](ValueRange in) { return b.fmaStep({subtract(b, in), in[2]}); },
       .finish =
           [&](ValueRange sum) {
             return rows.inverseRoot(sum[0], op.getEpsilon());
           }});
  return rows.map({mean, scale}, {op.getGamma(), op.getBeta()},
                  getElementTypeOrSelf(op.getX()), [&](ValueRange in) {
                    Value unit = MulFOp::create(b, subtract(b, in), in[2]);
                    return AddFOp::create(b, MulFOp::create(b, unit, in[3]),
                                          in[4]);
                  });
}

Value createSoftmax(TensorBuilder &b, Value x) {
  RowsOf rows(b, x);
  RowsOf powers(b, rows.map(rows.max(), {}, b.getF32Type(), [&](ValueRange in) {
    return b.routine(Routine::Exp, subtract(b, in));
  }));
  return powers.map(
      powers.reduce({}, {}), {}, getElementTypeOrSelf(x),
      [&](ValueRange in) { return DivFOp::create(b, in[0], in[1]); });
}

static Value createLogSoftmax(TensorBuilder &b, Value x) {
  RowsOf rows(b, x);
  Value max = rows.max();
  Value logarithm = rows.reduce(
      max,
      {.step =
           [&](ValueRange in) {
             return AddFOp::create(b, in[2],
                                   b.routine(Routine::Exp, subtract(b, in)));
           },
       .finish = [&](ValueRange sum) { return b.routine(Routine::Log, sum); }});
  return rows.map(
      {max, logarithm}, {}, getElementTypeOrSelf(x),
      [&](ValueRange in) { return subtract(b, {subtract(b, in), in[2]}); });
}

static Value createRotary(TensorBuilder &b, RotaryOp op) {
  // Loops: the tokens, the head, the half, and the pair.
  int64_t head = rankOf(op.getPositions()), half = head + 1, pair = head + 2;
  OpFoldResult pairs = b.sizesOf(op.getFrequencies()).front();
  Sizes angles = b.sizesOf(op.getPositions());
  angles.push_back(pairs);
  auto tabulate = [&](Routine routine) {
    Value table = b.compute(
        {b.leading(op.getPositions(), half),
         b.access(op.getFrequencies(), half, loopRange(head, half))},
        angles, b.getF32Type(), [&](ValueRange in) {
          Value position = SIToFPOp::create(b, b.getF32Type(), in[0]);
          return b.routine(routine, {MulFOp::create(b, position, in[1])});
        });
    Loops loops = loopRange(0, head);
    loops.push_back(pair);
    return b.access(table, pair + 1, loops);
  };

  Value x = b.split(op.getX(), half, {b.getIndexAttr(2), pairs});
  Sizes sizes = b.sizesOf(x);
  auto halfOf = [&](int64_t which) {
    Sizes offsets(sizes.size(), b.getIndexAttr(0)), extents = sizes;
    offsets[half] = b.getIndexAttr(which);
    extents[half] = b.getIndexAttr(1);
    auto type = cast<RankedTensorType>(x.getType());
    Value slice = tensor::ExtractSliceOp::create(
        b, RankedTensorType::Builder(type).dropDim(half), x, offsets, extents,
        Sizes(sizes.size(), b.getIndexAttr(1)));
    Loops loops = loopRange(0, half);
    loops.push_back(pair);
    return b.access(slice, pair + 1, loops);
  };
  Value y = b.compute(
      {halfOf(0), halfOf(1), tabulate(Routine::Cos), tabulate(Routine::Sin)},
      sizes, getElementTypeOrSelf(x), [&](ValueRange in) {
        Value isFirst = b.index(IndexOp::create(b, half)) == 0;
        Value own = SelectOp::create(b, isFirst, in[0], in[1]);
        Value other =
            SelectOp::create(b, isFirst, NegFOp::create(b, in[1]), in[0]);
        Value along = MulFOp::create(b, own, in[2]);
        return AddFOp::create(b, along, MulFOp::create(b, other, in[3]));
      });
  return b.merge(y, half, 2);
}

static Value createAttention(TensorBuilder &b, AttentionOp op) {
  Sizes sizes = b.sizesOf(op.getQ());
  sizes.back() = b.sizesOf(op.getV()).back();
  Value out = b.empty(sizes, getElementTypeOrSelf(op.getY()));
  return AttentionIntoOp::create(
             b, out.getType(), op.getQ(), op.getK(), op.getV(), op.getScale(),
             op.getCausal(), op.getLengths(), op.getPositions(), op.getMask(),
             op.getKeep(), op.getWindow(), op.getTable(), op.getRequests(), out)
      .getResult();
}

static Value createWriteCache(TensorBuilder &b, WriteCacheOp op) {
  Value out =
      b.empty(b.sizesOf(op.getCache()), getElementTypeOrSelf(op.getY()));
  return WriteCacheIntoOp::create(b, out.getType(), op.getX(), op.getCache(),
                                  op.getTable(), op.getRequests(),
                                  op.getPositions(), out)
      .getResult();
}

static Value createSample(TensorBuilder &b, SampleOp op) {
  Value out = b.empty(b.sizesOf(op.getSeeds()), b.getI64Type());
  return SampleIntoOp::create(b, out.getType(), op.getLogits(), op.getSeeds(),
                              op.getPositions(), op.getTemperature(),
                              op.getTopK(), op.getTopP(), out)
      .getResult();
}

static Value createDequantize(TensorBuilder &b, DequantizeOp op) {
  Value out = b.empty(b.sizesOf(op.getW()), getElementTypeOrSelf(op.getY()));
  return DequantizeIntoOp::create(b, out.getType(), op.getW(), op.getScale(),
                                  op.getOffset(), op.getGroup(),
                                  op.getFirstRow(), out)
      .getResult();
}

static Value createBlockMatmul(TensorBuilder &b, BlockMatmulOp op) {
  auto sizes = b.sizesOf(op.getBias());
  sizes.insert(sizes.begin(), b.sizesOf(op.getX()).front());
  Value out = b.empty(sizes, getElementTypeOrSelf(op.getY()));
  return BlockMatmulIntoOp::create(b, out.getType(), op.getX(), op.getCodes(),
                                   op.getScales(), op.getBias(), out)
      .getResult();
}

void populateLayerOpPatterns(RewritePatternSet &patterns) {
  addOrdering(patterns, [](TensorBuilder &b, RmsNormOp op) {
    return createRmsNorm(b, op.getX(), op.getGamma(), op.getEpsilon());
  });
  addOrdering(patterns, [](TensorBuilder &b, SoftmaxOp op) {
    return createSoftmax(b, op.getX());
  });
  addOrdering(patterns, [](TensorBuilder &b, LogSoftmaxOp op) {
    return createLogSoftmax(b, op.getX());
  });
  addOrdering(patterns, [](TensorBuilder &b, SumOp op) {
    return RowsOf(b, op.getX())
        .reduce({}, {.element = getElementTypeOrSelf(op.getY())});
  });
  addOrdering(patterns, [](TensorBuilder &b, MeanOp op) {
    return RowsOf(b, op.getX()).mean(getElementTypeOrSelf(op.getY()));
  });
  addOrdering(patterns, createLayerNorm);
  addOrdering(patterns, createRotary);
  addOrdering(patterns, createAttention);
  addOrdering(patterns, createWriteCache);
  addOrdering(patterns, createSample);
  addOrdering(patterns, createDequantize);
  addOrdering(patterns, createBlockMatmul);
}

} // namespace mc2
