#include "compiler/conversion/to_ordered/Patterns.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;

namespace mc2 {

namespace {

/// The operands of `mc2.exchange`, but for its destination.
struct Exchange {
  ExchangeKind kind;
  Value input, bySource, byExpert, ids, active, comm;
};

} // namespace

static Value createExchange(TensorBuilder &b, const Exchange &given,
                            const Sizes &sizes) {
  Value out = b.empty(sizes, given.input ? getElementTypeOrSelf(given.input)
                                         : b.getI64Type());
  return ExchangeOp::create(b, out.getType(), given.kind, given.input,
                            given.bySource, given.byExpert, given.ids,
                            given.active, out, given.comm)
      .getResult();
}

static Value createAllToAll(TensorBuilder &b, AllToAllOp op) {
  int64_t split = op.getKind() == ExchangeKind::SplitRows ? 0 : 1;
  // A static size is not folded, so that the proof sees whose it is.
  auto sizeOf = [&](int64_t axis) {
    return tensor::DimOp::create(b, op.getX(), axis);
  };
  Sizes sizes(2);
  sizes[split] =
      ShareSizeOp::create(b, sizeOf(split), op.getComm()).getResult();
  sizes[1 - split] =
      TotalSizeOp::create(b, sizeOf(1 - split), op.getComm()).getResult();
  return createExchange(
      b, {.kind = op.getKind(), .input = op.getX(), .comm = op.getComm()},
      sizes);
}

static Value createAllToAllV(TensorBuilder &b, AllToAllVOp op) {
  bool arrives = op.getKind() == ExchangeKind::ToExperts;
  Value rows =
      CountRowsOp::create(b, arrives ? op.getBySource() : op.getByExpert());
  return createExchange(b,
                        {.kind = op.getKind(),
                         .input = op.getX(),
                         .bySource = op.getBySource(),
                         .byExpert = op.getByExpert(),
                         .comm = op.getComm()},
                        {rows, b.sizesOf(op.getX()).back()});
}

static Value createCounts(TensorBuilder &b, CountTokensOp op) {
  Value ranks = TotalSizeOp::create(b, Index(1).get(b), op.getComm());
  return createExchange(b,
                        {.kind = ExchangeKind::CountTokens,
                         .ids = op.getIds(),
                         .active = op.getActive(),
                         .comm = op.getComm()},
                        {ranks, op.getExperts()});
}

template <typename Op>
static Exchange byIds(Op op, ExchangeKind kind) {
  return {.kind = kind,
          .input = op.getX(),
          .bySource = op.getCounts(),
          .ids = op.getIds(),
          .active = op.getActive(),
          .comm = op.getComm()};
}

static Value createDispatch(TensorBuilder &b, DispatchOp op) {
  Value rows = op.getRoom();
  if (!rows)
    rows = CountRowsOp::create(b, op.getCounts());
  return createExchange(b, byIds(op, ExchangeKind::ToExperts),
                        {rows, b.sizesOf(op.getX()).back()});
}

static Value createCombine(TensorBuilder &b, CombineOp op) {
  Sizes sizes = b.sizesOf(op.getIds());
  sizes.push_back(b.sizesOf(op.getX()).back());
  Value rows = createExchange(b, byIds(op, ExchangeKind::FromExperts), sizes);

  constexpr unsigned token = 0, column = 1, choice = 2, loops = 3;
  auto fma = [&](ValueRange terms) { return b.fmaStep(terms); };
  auto finish = [&](ValueRange in) -> Value {
    // The weights of a token that is left out may be anything.
    Value sum = arith::SelectOp::create(b, in[1], in[0], b.constant(0));
    return op.getShared() ? arith::AddFOp::create(b, sum, in[2]) : sum;
  };
  Reduction sum{.inputs = {b.access(rows, loops, {token, choice, column}),
                           b.access(op.getWeights(), loops, {token, choice})},
                .extras = {b.leading(op.getActive(), loops)},
                .sizes = {sizes.front(), sizes.back()},
                .element = getElementTypeOrSelf(op.getY()),
                .order = b.getAttr<ChainAttr>(),
                .step = fma,
                .finish = finish};
  if (op.getShared())
    sum.extras.push_back(b.leading(op.getShared(), loops));
  return b.reduce(sum);
}

static Value createGrouped(TensorBuilder &b, GroupedMatmulOp op) {
  Value out =
      b.empty({b.sizesOf(op.getX()).front(), b.sizesOf(op.getW()).back()},
              getElementTypeOrSelf(op.getY()));
  return GroupedMatmulIntoOp::create(b, out.getType(), op.getX(), op.getW(),
                                     op.getCounts(), out)
      .getResult();
}

void populateExchangePatterns(RewritePatternSet &patterns) {
  addOrdering(patterns, createAllToAll);
  addOrdering(patterns, createAllToAllV);
  addOrdering(patterns, createCounts);
  addOrdering(patterns, createDispatch);
  addOrdering(patterns, createCombine);
  addOrdering(patterns, createGrouped);
}

} // namespace mc2
