#include "compiler/passes/Passes.h"
#include "compiler/support/Emitter.h"
#include "dialects/mc2/Ops.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace mc2 {

#define GEN_PASS_DEF_BATCHINVARIANCEPASS
#include "compiler/passes/Passes.h.inc"

/// The leaf of the matmul tree in version 1 of the numerics contract.
static constexpr int64_t matmulLeaf = 128;

namespace {

/// Which ranks an op involves, and how.
struct Across {
  Value comm;
  std::optional<Collective> collective;
};

/// An `mc2.reduce` that adds, apart from its step.
struct Sum {
  Values inputs, extras;
  Value out;
  SmallVector<AffineMap> maps;
  int64_t leaf;
  float init;
  Across across;
};

} // namespace

/// An empty tensor of `type` with the leading dimensions of `x`, as `across`
/// changes them, and as many columns as `source` has along `axis`.
static Value createResult(Emitter &b, Type type, Value x, Value source,
                          int64_t axis, const Across &across) {
  auto result = cast<RankedTensorType>(type);
  Values sizes;
  for (int64_t dim = 0; dim < result.getRank(); ++dim) {
    if (!result.isDynamicDim(dim))
      continue;
    Value size = dim + 1 == result.getRank()
                     ? b.createOrFold<tensor::DimOp>(source, axis)
                     : b.createOrFold<tensor::DimOp>(x, dim);
    if (dim == 0 && across.collective == Collective::ReduceScatter)
      size = ShareSizeOp::create(b, b.getIndexType(), size, across.comm);
    if (dim == 0 && across.collective == Collective::AllGather)
      size = TotalSizeOp::create(b, b.getIndexType(), size, across.comm);
    sizes.push_back(size);
  }
  return tensor::EmptyOp::create(b, result, sizes);
}

static int64_t rankOf(Value value) {
  return cast<ShapedType>(value.getType()).getRank();
}

static Value createResultLike(Emitter &b, Type type, Value x,
                              const Across &across) {
  return createResult(b, type, x, x, rankOf(x) - 1, across);
}

static Value widen(Emitter &b, Value value) {
  if (value.getType().isF32())
    return value;
  return arith::ExtFOp::create(b, b.getF32Type(), value);
}

static Value createSum(Emitter &b, const Sum &sum,
                       function_ref<Value(ValueRange)> step) {
  CollectiveAttr collective;
  if (sum.across.collective)
    collective = b.getAttr<CollectiveAttr>(*sum.across.collective);
  auto op = ReduceOp::create(
      b, sum.out.getType(), sum.inputs, sum.extras, sum.out,
      /*rows=*/Value(), sum.across.comm, b.getAffineMapArrayAttr(sum.maps),
      b.getAttr<HalvingAttr>(sum.leaf), b.getF32FloatAttr(sum.init),
      collective);

  Type f32 = b.getF32Type();
  SmallVector<Type> stepTypes, finishTypes{f32};
  for (Value input : sum.inputs)
    stepTypes.push_back(getElementTypeOrSelf(input));
  stepTypes.push_back(f32);
  for (Value extra : sum.extras)
    finishTypes.push_back(getElementTypeOrSelf(extra));

  b.fill(op.getStep(), stepTypes, [&](ValueRange arguments) {
    YieldOp::create(b, step(llvm::map_to_vector(arguments, [&](Value value) {
                      return widen(b, value);
                    })));
  });
  b.fill(op.getCombine(), {f32, f32}, [&](ValueRange halves) {
    YieldOp::create(b, arith::AddFOp::create(b, halves[0], halves[1]));
  });
  b.fill(op.getFinish(), finishTypes, [&](ValueRange terms) {
    Value total = terms.front();
    for (Value extra : terms.drop_front())
      total = arith::AddFOp::create(b, total, widen(b, extra));
    YieldOp::create(b,
                    RoundOp::create(b, getElementTypeOrSelf(sum.out), total));
  });
  return op.getResult();
}

/// The product of `x` with the other operands of the matmul-like `op`.
template <typename Op>
static Value createProduct(Emitter &b, Op op, Value x, const Across &across) {
  // Loops: the leading dimensions of x, then n, then k.
  int64_t rank = rankOf(x);
  auto loops = AffineMap::getMultiDimIdentityMap(rank + 1, b.getContext());
  auto n = static_cast<unsigned>(rank - 1), k = n + 1;
  AffineMap outMap = loops.dropResult(k);
  bool transposed = op.getTransposed();

  Sum sum{.inputs = {x, op.getW()},
          .out = createResult(b, op.getY().getType(), x, op.getW(),
                              transposed ? 0 : 1, across),
          .maps = {loops.dropResult(n), transposed ? loops.getSubMap({n, k})
                                                   : loops.getSubMap({k, n})},
          .leaf = matmulLeaf,
          .init = 0.0F,
          .across = across};
  if (op.getBias()) {
    sum.extras.push_back(op.getBias());
    sum.maps.push_back(loops.getSubMap({n}));
  }
  if (op.getResidual()) {
    sum.extras.push_back(op.getResidual());
    sum.maps.push_back(outMap);
  }
  sum.maps.push_back(outMap);
  return createSum(b, sum, [&](ValueRange terms) {
    return math::FmaOp::create(b, terms[0], terms[1], terms[2]);
  });
}

static Value createRankSum(Emitter &b, Value x, Type type,
                           const Across &across) {
  AffineMap identity = b.getMultiDimIdentityMap(rankOf(x));
  // Adding to -0 changes nothing, where adding to +0 would turn -0 into +0.
  Sum sum{.inputs = {x},
          .out = createResultLike(b, type, x, across),
          .maps = {identity, identity},
          .leaf = 1,
          .init = -0.0F,
          .across = across};
  return createSum(b, sum, [&](ValueRange terms) {
    return arith::AddFOp::create(b, terms[1], terms[0]);
  });
}

static Value createGather(Emitter &b, Value x, Type type, Value comm) {
  Value out = createResultLike(b, type, x, {comm, Collective::AllGather});
  return GatherOp::create(b, type, x, out, comm).getResult();
}

static Values replaceAllGatherMatmul(Emitter &b, AllGatherMatmulOp op) {
  SmallVector<int64_t> shape(op.getX().getType().getShape());
  shape.front() = op.getY().getType().getDimSize(0);
  Type type = op.getGathered() ? op.getGathered().getType()
                               : op.getX().getType().clone(shape);
  Value gathered = createGather(b, op.getX(), type, op.getComm());
  Values results{createProduct(b, op, gathered, {})};
  if (op.getGathered())
    results.push_back(gathered);
  return results;
}

/// Nothing, unless `op` is a named op.
static Values createReplacement(Operation *named) {
  Emitter b(named);
  return TypeSwitch<Operation *, Values>(named)
      .Case([&](MatmulOp op) -> Values {
        return {createProduct(b, op, op.getX(), {})};
      })
      .Case([&](MatmulAllReduceOp op) -> Values {
        return {createProduct(b, op, op.getX(),
                              {op.getComm(), Collective::AllReduce})};
      })
      .Case([&](MatmulReduceScatterOp op) -> Values {
        return {createProduct(b, op, op.getX(),
                              {op.getComm(), Collective::ReduceScatter})};
      })
      .Case([&](AllGatherMatmulOp op) { return replaceAllGatherMatmul(b, op); })
      .Case([&](AllReduceOp op) -> Values {
        return {createRankSum(b, op.getX(), op.getType(),
                              {op.getComm(), Collective::AllReduce})};
      })
      .Case([&](ReduceScatterOp op) -> Values {
        return {createRankSum(b, op.getX(), op.getType(),
                              {op.getComm(), Collective::ReduceScatter})};
      })
      .Case([&](AllGatherOp op) -> Values {
        return {createGather(b, op.getX(), op.getType(), op.getComm())};
      })
      .Default([](Operation *) { return Values(); });
}

namespace {

struct BatchInvariance : impl::BatchInvariancePassBase<BatchInvariance> {
  void runOnOperation() override {
    getOperation().walk([](Operation *op) {
      if (Values results = createReplacement(op); !results.empty()) {
        op->replaceAllUsesWith(results);
        op->erase();
      }
    });
  }
};

} // namespace
} // namespace mc2
