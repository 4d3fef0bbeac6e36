#include "compiler/conversion/to_ordered/Contractions.h"
#include "compiler/conversion/to_ordered/Ordering.h"

#include "mlir/Dialect/Shard/IR/ShardDialect.h"
#include "mlir/Dialect/Shard/IR/ShardOps.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace mc2 {

namespace {

/// A collective of either dialect.
struct Exchange {
  Operation *op;
  Collective kind;
  /// The dimension that is scattered or gathered.
  unsigned axis = 0;
  Combiner combiner = Combiner::Add;
  Value comm;

  Value input() const { return op->getOperand(0); }
  Value result() const { return op->getResult(0); }
};

} // namespace

//===----------------------------------------------------------------------===//
// Recognising collectives
//===----------------------------------------------------------------------===//

static Value getOrAddComm(func::FuncOp function) {
  for (Value argument : function.getArguments())
    if (isa<CommType>(argument.getType()))
      return argument;
  std::ignore = function.insertArgument(0, CommType::get(function.getContext()),
                                        {}, function.getLoc());
  return function.getArgument(0);
}

template <typename Op>
static std::optional<Exchange> readShardOp(Op op, Collective kind,
                                           uint64_t axis) {
  auto grid =
      SymbolTable::lookupNearestSymbolFrom<shard::GridOp>(op, op.getGridAttr());
  if (!llvm::equal(op.getGridAxes(), llvm::seq(grid.getRank()))) {
    op.emitOpError()
        << "must list all " << grid.getRank() << " axes of @"
        << grid.getSymName()
        << " in grid_axes, in order: a kernel has one communicator";
    return std::nullopt;
  }
  for (Type type : {op->getOperand(0).getType(), op->getResult(0).getType()})
    if (auto tensor = dyn_cast<RankedTensorType>(type);
        !tensor ||
        (kind != Collective::AllReduce &&
         std::cmp_greater_equal(axis, tensor.getRank())) ||
        !isa<Float32Type, BFloat16Type, Float16Type>(tensor.getElementType())) {
      op.emitOpError() << "works on " << type
                       << ", but needs a tensor of f32, bf16 or f16";
      return std::nullopt;
    }
  Exchange exchange{op, kind, static_cast<unsigned>(axis)};
  exchange.comm = getOrAddComm(op->template getParentOfType<func::FuncOp>());
  if constexpr (!std::is_same_v<Op, shard::AllGatherOp>) {
    using enum shard::ReductionKind;
    shard::ReductionKind reduction = op.getReduction();
    if (reduction != Sum && reduction != Max && reduction != Min) {
      op.emitOpError() << "reduces by " << stringifyEnum(reduction)
                       << ", but only sum, max and min can be lowered";
      return std::nullopt;
    }
    exchange.combiner = reduction == Sum   ? Combiner::Add
                        : reduction == Max ? Combiner::Max
                                           : Combiner::Min;
  }
  return exchange;
}

static bool isCollective(Operation &op) {
  return isa<AllReduceOp, ReduceScatterOp, AllGatherOp>(op) ||
         isa_and_nonnull<shard::ShardDialect>(op.getDialect());
}

static std::optional<Exchange> readCollective(Operation *operation) {
  auto own = [&](Collective kind) {
    return Exchange{operation, kind, 0, Combiner::Add,
                    operation->getOperand(1)};
  };
  return TypeSwitch<Operation *, std::optional<Exchange>>(operation)
      .Case([&](AllReduceOp) { return own(Collective::AllReduce); })
      .Case([&](ReduceScatterOp) { return own(Collective::ReduceScatter); })
      .Case([&](AllGatherOp) { return own(Collective::AllGather); })
      .Case([](shard::AllReduceOp op) {
        return readShardOp(op, Collective::AllReduce, 0);
      })
      .Case([](shard::ReduceScatterOp op) {
        return readShardOp(op, Collective::ReduceScatter,
                           op.getScatterAxis().getZExtValue());
      })
      .Case([](shard::AllGatherOp op) {
        return readShardOp(op, Collective::AllGather,
                           op.getGatherAxis().getZExtValue());
      })
      .Default([](Operation *op) {
        op->emitOpError("cannot be lowered: of the shard dialect, kernels take "
                        "all_reduce, reduce_scatter and all_gather");
        return std::nullopt;
      });
}

static void convertAlone(const Exchange &exchange) {
  if (isa<MC2Dialect>(exchange.op->getDialect()))
    return;
  TensorBuilder b(exchange.op);
  Type element = getElementTypeOrSelf(exchange.result());
  Value x = b.convert(exchange.input(), element);
  bool isScalar = rankOf(x) == 0;
  if (isScalar)
    x = b.merge(x, 0, 0);
  Loops order = moveToFront(loopRange(0, rankOf(x)), exchange.axis);
  x = b.permute(x, order);
  SmallVector<int64_t> shape(cast<ShapedType>(x.getType()).getShape());
  shape.front() = ShapedType::kDynamic;
  Type resized = RankedTensorType::get(shape, element);
  Value y;
  if (exchange.combiner != Combiner::Add)
    y = b.sumOverRanks(x, {exchange.comm, exchange.kind}, exchange.combiner);
  else if (exchange.kind == Collective::AllReduce)
    y = AllReduceOp::create(b, x.getType(), x, exchange.comm);
  else if (exchange.kind == Collective::ReduceScatter)
    y = ReduceScatterOp::create(b, resized, x, exchange.comm);
  else
    y = AllGatherOp::create(b, resized, x, exchange.comm);
  b.replaceWith(isScalar ? b.split(y, 0, {}) : b.unpermute(y, order));
}

//===----------------------------------------------------------------------===//
// Fusion
//===----------------------------------------------------------------------===//

static bool isSizeQuery(Operation *user) { return isa<tensor::DimOp>(user); }

/// A contraction that `value` is computed from on this rank alone.
static Operation *findEarlierContraction(Value value) {
  SetVector<Value> sources;
  sources.insert(value);
  for (size_t next = 0; next < sources.size(); ++next) {
    Operation *op = sources[next].getDefiningOp();
    if (isContraction(op))
      return op;
    if (op && !isSizeQuery(op) &&
        llvm::none_of(op->getOperandTypes(), llvm::IsaPred<CommType>))
      sources.insert_range(op->getOperands());
  }
  return nullptr;
}

/// Returns whether it has replaced the exchange.
static bool fuseSum(const Exchange &exchange, bool &hasFailed) {
  Operation *product = findEarlierContraction(exchange.input());
  if (!product || exchange.combiner != Combiner::Add)
    return false;
  Type element = getElementTypeOrSelf(exchange.result());
  bool scatters = exchange.kind == Collective::ReduceScatter;
  // A reshape may as well come after an all-reduce.
  Value sum = exchange.input();
  SmallVector<Operation *> views;
  for (Operation *view = sum.getDefiningOp();
       isa<tensor::CastOp>(view) ||
       (!scatters && isa<tensor::ExpandShapeOp, tensor::CollapseShapeOp>(view));
       view = sum.getDefiningOp()) {
    sum = view->getOperand(0);
    if (!sum.getDefiningOp())
      return false;
    if (!scatters)
      views.push_back(view);
  }

  TensorBuilder b(exchange.op);
  std::string obstacle;
  std::optional<Matrices> matrices;
  if (sum.getDefiningOp() != product)
    obstacle = ("'" + sum.getDefiningOp()->getName().getStringRef() +
                "' stands between them")
                   .str();
  else if (element != getElementTypeOrSelf(sum))
    obstacle = "the collective changes the type";
  else
    matrices = asMatrices(
        b, product, scatters ? std::optional(exchange.axis) : std::nullopt,
        obstacle, hasFailed);
  if (!matrices) {
    emitRemark(product->getLoc(),
               "not fused with the sum over ranks that it feeds: ")
        << obstacle;
    return false;
  }
  // Other users of the partial product keep the op that computes it.
  Type type = matrices->getResultType(element, scatters);
  b.setLoc(product->getLoc());
  Value y =
      scatters
          ? MatmulReduceScatterOp::create(
                b, type, matrices->x, matrices->w, nullptr, nullptr,
                matrices->transposed, matrices->tensorCores, exchange.comm)
                .getY()
          : MatmulAllReduceOp::create(b, type, matrices->x, matrices->w,
                                      nullptr, nullptr, matrices->transposed,
                                      matrices->tensorCores, exchange.comm)
                .getY();
  y = matrices->restore(b, y);
  for (Operation *view : llvm::reverse(views)) {
    Value source =
        b.createOrFold<tensor::CastOp>(view->getOperand(0).getType(), y);
    y = b.clone(*view)->getResult(0);
    y.getDefiningOp()->setOperand(0, source);
  }
  b.replaceWith(y);
  return true;
}

/// The product of the gathered rows, if it is the first op to need them.
static void fuseGather(AllGatherOp gather, bool &hasFailed) {
  Value gathered = gather;
  while (gathered.hasOneUse() && isa<tensor::CastOp>(*gathered.user_begin()))
    gathered = gathered.user_begin()->getResult(0);
  Operation *product = nullptr;
  for (Operation *user : gathered.getUsers())
    if (Operation *outer = gather->getBlock()->findAncestorOpInBlock(*user);
        !isSizeQuery(user) && (!product || outer->isBeforeInBlock(product)))
      product = outer;
  // mc2-overlap joins all the others that it can, and says why it cannot.
  if (!isContraction(product) || product->getOperand(0) != gathered ||
      llvm::count(product->getOperands(), gathered) != 1)
    return;
  TensorBuilder b(product);
  std::string obstacle;
  std::optional<Matrices> matrices =
      asMatrices(b, product, std::nullopt, obstacle, hasFailed);
  if (!matrices || matrices->x != gathered)
    return;

  auto fused = AllGatherMatmulOp::create(
      b,
      matrices->getResultType(getElementTypeOrSelf(product->getResult(0)),
                              false),
      gathered.getType(), gather.getX(), matrices->w, nullptr, nullptr,
      matrices->transposed, matrices->tensorCores, gather.getComm());
  b.replaceWith(matrices->restore(b, fused.getY()));
  gathered.replaceUsesWithIf(fused.getGathered(), [&](OpOperand &use) {
    return fused->isBeforeInBlock(
        fused->getBlock()->findAncestorOpInBlock(*use.getOwner()));
  });
  // What is left asks only for sizes.
  TensorBuilder early(gather);
  early.replaceWith(
      early.empty(early.sizesAfter({gather.getComm(), Collective::AllGather},
                                   gather.getX()),
                  getElementTypeOrSelf(gathered)));
}

LogicalResult fuseCollectives(func::FuncOp function) {
  bool hasFailed = false;
  for (Operation &op : llvm::make_early_inc_range(function.getOps())) {
    if (!isCollective(op))
      continue;
    std::optional<Exchange> exchange = readCollective(&op);
    if (!exchange)
      return failure();
    if (exchange->kind == Collective::AllGather ||
        !fuseSum(*exchange, hasFailed))
      convertAlone(*exchange);
  }
  for (AllGatherOp gather : llvm::to_vector(function.getOps<AllGatherOp>()))
    fuseGather(gather, hasFailed);
  eraseUnusedOps(function);
  return failure(hasFailed);
}

} // namespace mc2
