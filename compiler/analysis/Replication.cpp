#include "compiler/analysis/Replication.h"

#include "compiler/analysis/ControlFlow.h"
#include "compiler/analysis/Roles.h"
#include "dialects/mc2/AttributeNames.h"
#include "dialects/mc2/Ops.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/Transforms/RegionUtils.h"

using namespace mlir;

namespace mc2 {

/// The arguments from whose elements this rank alone computes `values`.
static BitVector findLocalSources(func::FuncOp function,
                                  SetVector<Value> values) {
  BitVector sources(function.getNumArguments());
  for (size_t next = 0; next < values.size(); ++next) {
    if (BlockArgument argument = asFunctionArgument(values[next])) {
      sources.set(argument.getArgNumber());
      continue;
    }
    Operation *op = values[next].getDefiningOp();
    if (!op || (!isa<tensor::DimOp, tensor::EmptyOp>(op) &&
                llvm::none_of(op->getOperandTypes(), llvm::IsaPred<CommType>)))
      addSources(values[next], values);
  }
  return sources;
}

/// What the last step of a sum across ranks reads, but for a rank's own rows.
static void addSharedExtras(ReduceOp op, SetVector<Value> &values) {
  std::optional<unsigned> scattered = op.getResizedLoop();
  for (auto [index, extra] : llvm::enumerate(op.getExtras()))
    if (!scattered ||
        !op.getMap(op.getInputs().size() + index).isFunctionOfDim(*scattered))
      values.insert(extra);
  getUsedValuesDefinedAbove(op.getFinish(), values);
}

/// One rank finishes each row of an all-reduce for all.
static BitVector findOperandsOfAllReduces(func::FuncOp function) {
  SetVector<Value> values;
  for (auto sum : function.getOps<ReduceOp>())
    if (sum.getCollective() == Collective::AllReduce)
      addSharedExtras(sum, values);
  return findLocalSources(function, values);
}

LogicalResult markOperandsOfWholeLayers(func::FuncOp function) {
  BitVector finished = findOperandsOfAllReduces(function);
  for (unsigned index : finished.set_bits())
    if (function.getArgAttr(index, attr::perRank))
      return emitError(function.getArgument(index).getLoc())
             << "this argument has " << attr::perRank
             << ", but one rank adds it to an all-reduce for all; add it to "
                "the result instead";

  SetVector<Value> values;
  for (Operation &op : function.getOps()) {
    if (auto sum = dyn_cast<ReduceOp>(op); sum && sum.getComm())
      addSharedExtras(sum, values);
    if (auto layer = dyn_cast<MatmulAllReduceAddRmsNormOp>(op))
      for (Value operand :
           std::array<Value, 2>{layer.getGamma(), layer.getEpsilon()})
        if (operand)
          values.insert(operand);
  }
  BitVector sources = findLocalSources(function, values);
  for (unsigned index : sources.set_bits())
    if (!function.getArgAttr(index, attr::perRank))
      function.setArgAttr(index, attr::replicated,
                          UnitAttr::get(function.getContext()));
  return success();
}

/// The arguments that describe a rank's own weights or rows, and so differ
/// between ranks without being parts of one tensor.
static BitVector findOwnDescriptions(func::FuncOp function) {
  SetVector<Value> scales, counts;
  for (auto op : getProgramOps<OrderedOpInterface>(function))
    for (OpOperand &operand : op->getOpOperands())
      if (OperandKind kind = op.getOperandKind(operand);
          kind != OperandKind::Data)
        (kind == OperandKind::Scales ? scales : counts).insert(operand.get());
  // A rank says how many experts it has, and how much room.
  for (auto exchange : function.getOps<ExchangeOp>())
    if (auto empty = exchange.getOut().getDefiningOp<tensor::EmptyOp>())
      counts.insert_range(empty.getDynamicSizes());
  // Ids may be computed from a router's weights, which are no rank's own.
  BitVector own = findLocalSources(function, counts);
  for (BlockArgument argument : function.getArguments())
    if (isa<FloatType>(getElementTypeOrSelf(argument)))
      own.reset(argument.getArgNumber());
  return own |= findLocalSources(function, scales);
}

static int64_t rankOf(Value value) {
  auto type = dyn_cast<RankedTensorType>(value.getType());
  return type ? type.getRank() : 0;
}

/// These classes of sizes, and those that a reshape has merged into them.
static BitVector withFactors(SetVector<unsigned> classes,
                             const SizeAnalysis &sizes) {
  BitVector found(sizes.getDimensions().size());
  for (size_t next = 0; next < classes.size(); ++next) {
    found.set(classes[next]);
    if (auto formula = sizes.getDimensions()[classes[next]].formula;
        formula && formula->operation == '*')
      classes.insert_range(std::array{formula->left, formula->right});
  }
  return found;
}

/// The classes of sizes that are a rank's part of a whole.
static BitVector findSplitDimensions(func::FuncOp function,
                                     const SizeAnalysis &sizes) {
  // Each rank sends its own tokens to the experts.
  SetVector<unsigned> tokens;
  for (auto exchange : function.getOps<ExchangeOp>()) {
    if (exchange.getIds())
      tokens.insert(sizes.dimensionOf(exchange.getIds(), 0));
    if (exchange.involvesExperts())
      tokens.insert_range(std::array{sizes.dimensionOf(exchange.getInput(), 0),
                                     sizes.dimensionOf(exchange.getOut(), 0)});
  }
  BitVector split = withFactors(tokens, sizes);
  for (auto [index, dimension] : llvm::enumerate(sizes.getDimensions())) {
    if (dimension.shareOf || dimension.leaf || dimension.sumOf)
      split.set(index);
    if (dimension.totalOf)
      split.set(*dimension.totalOf);
  }
  for (BlockArgument argument : function.getArguments())
    if (auto axis = function.getArgAttrOfType<IntegerAttr>(
            argument.getArgNumber(), attr::shard))
      split.set(sizes.dimensionOf(argument, axis.getValue().getSExtValue()));
  return split;
}

static BitVector findArguments(func::FuncOp function,
                               const SizeAnalysis &sizes) {
  BitVector replicated = findOperandsOfAllReduces(function);

  // A function that says what is sharded says that the rest is not.
  BitVector own = findOwnDescriptions(function);
  BitVector split = findSplitDimensions(function, sizes);
  for (BlockArgument argument : function.getArguments()) {
    unsigned index = argument.getArgNumber();
    bool isOwn = own[index] || function.getArgAttr(index, attr::perRank) ||
                 llvm::any_of(llvm::seq(rankOf(argument)), [&](int64_t axis) {
                   return split[sizes.dimensionOf(argument, axis)];
                 });
    if (function.getArgAttr(index, attr::replicated) ||
        (declaresSharding(function) && !isOwn))
      replicated.set(index);
  }
  return replicated;
}

/// A collective sees its tensor as a matrix, and so would take 2x3 rows for
/// 3x2.
static BitVector findDimensions(func::FuncOp function,
                                const SizeAnalysis &sizes) {
  SetVector<unsigned> equal;
  auto add = [&](Value tensor, int64_t fromAxis) {
    for (int64_t axis = fromAxis; axis < rankOf(tensor); ++axis)
      equal.insert(sizes.dimensionOf(tensor, axis));
  };
  for (auto op : function.getOps<OrderedOpInterface>())
    if (op.getResultOnRanks() == ResultOnRanks::Same)
      for (Value out : op.asDestinationStyle().getDpsInits())
        add(out, 0);
  for (auto sum : function.getOps<ReduceOp>())
    if (std::optional<unsigned> scattered = sum.getResizedLoop();
        scattered && sum.getComm()) {
      add(sum.getOut(), 1);
      if (std::optional<unsigned> rows = sizes.dimensionOfLoop(sum, *scattered))
        equal.insert(*rows);
    }
  return withFactors(equal, sizes);
}

Replication::Replication(func::FuncOp function, const SizeAnalysis &sizes)
    : arguments(function.getNumArguments()),
      dimensions(findDimensions(function, sizes)) {
  if (llvm::any_of(function.getArgumentTypes(), llvm::IsaPred<CommType>))
    arguments = findArguments(function, sizes);
}

} // namespace mc2
