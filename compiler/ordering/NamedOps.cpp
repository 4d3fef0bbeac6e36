#include "compiler/ordering/Ordering.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace mc2 {

/// The product of `x` with the other operands of the matmul-like `op`.
template <typename Op>
static Value createProduct(TensorBuilder &b, Op op, Value x,
                           const Across &across) {
  // Loops: the leading dimensions of x, then n, then k.
  auto n = static_cast<unsigned>(rankOf(x) - 1), k = n + 1;
  int64_t loops = k + 1;
  Loops rows = loopRange(0, n);
  rows.push_back(k);
  bool transposed = op.getTransposed();
  auto fma = [&](ValueRange arguments) { return b.fmaStep(arguments); };
  Reduction product{
      .inputs = {b.access(x, loops, rows),
                 b.access(op.getW(), loops,
                          transposed ? Loops{n, k} : Loops{k, n})},
      .sizes = b.sizesAfter(across, x),
      .element = getElementTypeOrSelf(op.getY()),
      .order = b.getAttr<HalvingAttr>(matmulLeaf),
      .step = fma,
      .across = across};
  product.sizes.back() = b.sizesOf(op.getW())[transposed ? 0 : 1];
  if (op.getBias())
    product.extras.push_back(b.access(op.getBias(), loops, {n}));
  if (op.getResidual())
    product.extras.push_back(b.leading(op.getResidual(), loops));
  return b.reduce(product);
}

static Value createBatchProduct(TensorBuilder &b, BatchMatmulOp op) {
  auto n = static_cast<unsigned>(rankOf(op.getX()) - 1), k = n + 1;
  Loops left = loopRange(0, n), right = loopRange(0, n - 1);
  left.push_back(k);
  right.append(op.getTransposed() ? Loops{n, k} : Loops{k, n});
  Sizes sizes = b.sizesOf(op.getX());
  sizes.back() = b.sizesOf(op.getW())[op.getTransposed() ? n - 1 : n];
  return b.reduce({.inputs = {b.access(op.getX(), k + 1, left),
                              b.access(op.getW(), k + 1, right)},
                   .sizes = sizes,
                   .element = getElementTypeOrSelf(op.getY()),
                   .order = b.getAttr<HalvingAttr>(matmulLeaf),
                   .step = [&](ValueRange terms) { return b.fmaStep(terms); }});
}

/// The f32 nearest to the sum of two i32, which itself may not fit one. Their
/// upper halves add up exactly, and so do the lower ones.
static Value addToF32(TensorBuilder &b, Value left, Value right) {
  auto addParts = [&]<typename Op>(int32_t operand) -> Value {
    Value constant = arith::ConstantOp::create(b, b.getI32IntegerAttr(operand));
    Value first = Op::create(b, left, constant);
    return arith::SIToFPOp::create(
        b, b.getF32Type(),
        arith::AddIOp::create(b, first, Op::create(b, right, constant)));
  };
  Value upper = addParts.operator()<arith::ShRSIOp>(16);
  Value lower = addParts.operator()<arith::AndIOp>(0xFFFF);
  return math::FmaOp::create(b, upper, b.constant(1 << 16), lower);
}

static Value createInt8Product(TensorBuilder &b, Int8MatmulOp op) {
  constexpr unsigned m = 0, n = 1, k = 2, loops = 3;
  auto step = [&](ValueRange in) {
    Value x = arith::ExtSIOp::create(b, b.getI32Type(), in[0]);
    Value w = arith::ExtSIOp::create(b, b.getI32Type(), in[1]);
    return arith::AddIOp::create(b, in[2], arith::MulIOp::create(b, x, w));
  };
  auto finish = [&](ValueRange in) {
    auto next = in.begin() + 1;
    Value y = op.getBias() ? addToF32(b, in[0], *next++)
                           : arith::SIToFPOp::create(b, b.getF32Type(), in[0]);
    y = arith::MulFOp::create(b, y, *next++);
    if (op.getTokenScale())
      y = arith::MulFOp::create(b, y, *next++);
    return op.getResidual() ? arith::AddFOp::create(b, y, *next) : y;
  };
  Across across{op.getComm(), op.getCollective()};
  Reduction product{.inputs = {b.access(op.getX(), loops, {m, k}),
                               b.access(op.getW(), loops, {k, n})},
                    .sizes = b.sizesAfter(across, op.getX()),
                    .element = getElementTypeOrSelf(op.getY()),
                    .order = b.getAttr<HalvingAttr>(matmulLeaf),
                    .combiner = Combiner::AddIntegers,
                    .step = step,
                    .finish = finish,
                    .across = across};
  product.sizes.back() = b.sizesOf(op.getW()).back();
  for (const auto &[extra, chosen] :
       {std::pair<Value, Loops>{op.getBias(), {n}},
        {op.getScale(), {n}},
        {op.getTokenScale(), {m}},
        {op.getResidual(), {m, n}}})
    if (extra)
      product.extras.push_back(b.access(extra, loops, chosen));
  return b.reduce(product);
}

static Value createGather(TensorBuilder &b, Value x, Value comm) {
  Value out = b.empty(b.sizesAfter({comm, Collective::AllGather}, x),
                      getElementTypeOrSelf(x));
  return GatherOp::create(b, out.getType(), x, out, comm).getResult();
}

Values orderNamedOp(TensorBuilder &b, Operation *named) {
  return TypeSwitch<Operation *, Values>(named)
      .Case([&](MatmulOp op) -> Values {
        return {createProduct(b, op, op.getX(), {})};
      })
      .Case(
          [&](Int8MatmulOp op) -> Values { return {createInt8Product(b, op)}; })
      .Case([&](BatchMatmulOp op) -> Values {
        return {createBatchProduct(b, op)};
      })
      .Case([&](MatmulAllReduceOp op) -> Values {
        return {createProduct(b, op, op.getX(),
                              {op.getComm(), Collective::AllReduce})};
      })
      .Case([&](MatmulAllReduceAddRmsNormOp op) -> Values {
        Value y = createProduct(b, op, op.getX(),
                                {op.getComm(), Collective::AllReduce});
        return {y, createRmsNorm(b, y, op.getGamma(), op.getEpsilon())};
      })
      .Case([&](MatmulReduceScatterOp op) -> Values {
        return {createProduct(b, op, op.getX(),
                              {op.getComm(), Collective::ReduceScatter})};
      })
      .Case([&](AllGatherMatmulOp op) {
        Value gathered = createGather(b, op.getX(), op.getComm());
        Values results{createProduct(b, op, gathered, {})};
        if (op.getGathered())
          results.push_back(gathered);
        return results;
      })
      .Case([&](AllReduceOp op) -> Values {
        return {
            b.sumOverRanks(op.getX(), {op.getComm(), Collective::AllReduce})};
      })
      .Case([&](ReduceScatterOp op) -> Values {
        return {b.sumOverRanks(op.getX(),
                               {op.getComm(), Collective::ReduceScatter})};
      })
      .Case([&](AllGatherOp op) -> Values {
        return {createGather(b, op.getX(), op.getComm())};
      })
      .Default([](Operation *) { return Values(); });
}

} // namespace mc2
