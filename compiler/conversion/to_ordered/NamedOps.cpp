#include "compiler/conversion/to_ordered/Patterns.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;

namespace mc2 {

/// Builds the matmul of `op`, with `x` as its left operand.
template <typename Op>
static Value createMatmul(TensorBuilder &b, Op op, Value x,
                          const Across &across) {
  // Loops: the leading dimensions of x, then n, then k.
  auto n = static_cast<unsigned>(rankOf(x) - 1), k = n + 1;
  int64_t loops = k + 1;
  Loops rows = loopRange(0, n);
  rows.push_back(k);
  bool transposed = op.getTransposed();
  Attribute order = op.getOrderAttr();
  auto fma = [&](ValueRange arguments) { return b.fmaStep(arguments); };
  Reduction matmul{.inputs = {b.access(x, loops, rows),
                              b.access(op.getW(), loops,
                                       transposed ? Loops{n, k} : Loops{k, n})},
                   .sizes = b.sizesAfter(across, x),
                   .element = getElementTypeOrSelf(op.getY()),
                   .order = order ? order : b.getAttr<HalvingAttr>(matmulLeaf),
                   .step = fma,
                   .across = across};
  matmul.sizes.back() = b.sizesOf(op.getW())[transposed ? 0 : 1];
  if (op.getBias())
    matmul.extras.push_back(b.access(op.getBias(), loops, {n}));
  if (op.getResidual())
    matmul.extras.push_back(b.leading(op.getResidual(), loops));
  return b.reduce(matmul);
}

static Value createBatchMatmul(TensorBuilder &b, BatchMatmulOp op) {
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

static Value createInt8Matmul(TensorBuilder &b, Int8MatmulOp op) {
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
  Reduction matmul{.inputs = {b.access(op.getX(), loops, {m, k}),
                              b.access(op.getW(), loops, {k, n})},
                   .sizes = b.sizesAfter(across, op.getX()),
                   .element = getElementTypeOrSelf(op.getY()),
                   .order = b.getAttr<HalvingAttr>(matmulLeaf),
                   .combiner = Combiner::AddIntegers,
                   .step = step,
                   .finish = finish,
                   .across = across};
  matmul.sizes.back() = b.sizesOf(op.getW()).back();
  for (const auto &[extra, chosen] :
       {std::pair<Value, Loops>{op.getBias(), {n}},
        {op.getScale(), {n}},
        {op.getTokenScale(), {m}},
        {op.getResidual(), {m, n}}})
    if (extra)
      matmul.extras.push_back(b.access(extra, loops, chosen));
  return b.reduce(matmul);
}

static Value createGather(TensorBuilder &b, Value x, Value comm) {
  Value out = b.empty(b.sizesAfter({comm, Collective::AllGather}, x),
                      getElementTypeOrSelf(x));
  return AllGatherIntoOp::create(b, out.getType(), x, out, comm).getResult();
}

void populateNamedOpPatterns(RewritePatternSet &patterns) {
  addOrdering(patterns, createInt8Matmul);
  addOrdering(patterns, createBatchMatmul);
  addOrdering(patterns, [](TensorBuilder &b, MatmulOp op) {
    return createMatmul(b, op, op.getX(), {});
  });
  addOrdering(patterns, [](TensorBuilder &b, MatmulAllReduceOp op) {
    return createMatmul(b, op, op.getX(),
                        {op.getComm(), Collective::AllReduce});
  });
  addOrdering(patterns, [](TensorBuilder &b, MatmulAllReduceAddRmsNormOp op) {
    Value y =
        createMatmul(b, op, op.getX(), {op.getComm(), Collective::AllReduce});
    return Values{y, createRmsNorm(b, y, op.getGamma(), op.getEpsilon())};
  });
  addOrdering(patterns, [](TensorBuilder &b, MatmulReduceScatterOp op) {
    return createMatmul(b, op, op.getX(),
                        {op.getComm(), Collective::ReduceScatter});
  });
  addOrdering(patterns, [](TensorBuilder &b, AllGatherMatmulOp op) {
    Value gathered = createGather(b, op.getX(), op.getComm());
    Values results{createMatmul(b, op, gathered, {})};
    if (op.getGathered())
      results.push_back(gathered);
    return results;
  });
  addOrdering(patterns, [](TensorBuilder &b, AllReduceOp op) {
    return b.sumOverRanks(op.getX(), {op.getComm(), Collective::AllReduce});
  });
  addOrdering(patterns, [](TensorBuilder &b, ReduceScatterOp op) {
    return b.sumOverRanks(op.getX(), {op.getComm(), Collective::ReduceScatter});
  });
  addOrdering(patterns, [](TensorBuilder &b, AllGatherOp op) {
    return createGather(b, op.getX(), op.getComm());
  });
}

} // namespace mc2
