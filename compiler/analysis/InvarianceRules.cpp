// docs/internals/proof.md says why each of these rules keeps the invariant.

#include "compiler/analysis/Checker.h"
#include "compiler/analysis/ControlFlow.h"
#include "dialects/mc2/ScalarOps.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/DialectResourceBlobManager.h"

using namespace mlir;

namespace mc2::proof {

//===----------------------------------------------------------------------===//
// Ops with loops
//===----------------------------------------------------------------------===//

/// The kind of op, if `op` only takes a maximum or a minimum.
static std::optional<OperationName> getExtreme(ReduceOp op) {
  Operation &combiner = op.getCombine().front().front();
  bool isPlain = llvm::all_of(op.getFinish().getOps(), [&](Operation &inner) {
    return isa<RoundOp, YieldOp, arith::ExtFOp, arith::ConstantOp>(inner) ||
           inner.getName() == combiner.getName();
  });
  if (isPlain && isa<arith::MaximumFOp, arith::MinimumFOp>(combiner))
    return combiner.getName();
  return std::nullopt;
}

void Checker::visitRankSum(ReduceOp op) {
  Value input = op.getInputs().front();
  if (isa<arith::MaximumFOp, arith::MinimumFOp>(
          op.getCombine().front().front())) {
    // The largest of each rank's largest is the same for any split.
    if (auto local = input.getDefiningOp<ReduceOp>();
        local && current[OnSplit].origin == local &&
        getExtreme(local) == op.getCombine().front().front().getName())
      current[OnSplit] = {};
    return;
  }
  SetVector<Value> terms;
  terms.insert(input);
  if (!current[OnLocalSum].origin) {
    if (areSameOnAllRanks(function, terms))
      record(OnSplit, op, "adds what is the same on all ranks");
    return;
  }
  InFlightDiagnostic error = reject(op);
  error
      << "this sum over ranks is tied to the split: it adds what each rank has "
         "reduced and rounded on its own";
  error.attachNote(current[OnLocalSum].origin->getLoc())
      << "each rank reduces here; a matmul that starts from zero and goes "
         "straight into the sum would share one tree with it";
  notePath(error, current[OnLocalSum].from, OnLocalSum);
  error.attachNote(op.getLoc()) << hint;
  current = {};
}

void Checker::visitReduction(ReduceOp op) {
  std::optional<unsigned> loop = op.getReducedLoop();
  if (loop && op.getComm() && !roles.ofLoop(op, *loop).split &&
      declaresSharding(function))
    record(OnSplit, op,
           "sums over the ranks along a dimension that is not sharded");
  // This may end a dependence, which would otherwise hide the next one.
  if (!loop)
    visitRankSum(op);
  for (unsigned kept = 0; op.getComm() && kept < op.getOutMap().getNumDims();
       ++kept) {
    Role role = roles.ofLoop(op, kept);
    if (kept == loop || !role.split)
      continue;
    if (!loop && asFunctionArgument(op.getInputs().front()))
      addsGivenParts = true;
    else
      begin(op, "combines the ranks' different parts of",
            {.split = true, .origin = role.origin});
  }
  if (!loop)
    return;
  Role role = roles.ofLoop(op, *loop);
  if (role.sequence && isa<HalvingAttr, TensorCoresAttr>(op.getOrder())) {
    InFlightDiagnostic error = reject(op);
    error << "this reduction has no fixed order: it runs along a sequence, and "
          << op.getOrder() << " shifts with the length";
    noteRole(error, role);
  }
  // The ranks share one tree if their parts are runs of it.
  if (op.getComm())
    role.split = role.interleaved;
  begin(op, "reduces across", role, /*allowsSequence=*/true);
}

/// A dimension that may be 1 has a class of its own. Its positions are still
/// the result's if both count whole tokens, or if the caller has provided them.
void Checker::visitBroadcast(OrderedOpInterface op, const Access &operand) {
  Value result = op->getResult(0);
  for (unsigned axis = 0; axis < operand.rank(); ++axis) {
    unsigned dimension = sizes.dimensionOf(operand.value, axis);
    if (operand.loopOf(axis) || dimension == sizes.dimensionOf(result, axis) ||
        sizes.getDimensions()[dimension].size == 1)
      continue;
    Role own = roles.of(operand.value, axis), other = roles.of(result, axis);
    auto isGiven = [&](BlockArgument argument) {
      auto type = dyn_cast<RankedTensorType>(argument.getType());
      return type && llvm::any_of(llvm::seq(type.getRank()), [&](int64_t each) {
               return sizes.dimensionOf(argument, each) == dimension;
             });
    };
    bool agrees = own.isTokens()
                      ? layouts.isOneFactor(operand.value, axis) &&
                            layouts.isOneFactor(result, axis) &&
                            own.batch == other.batch
                      : !other.isTokens() ||
                            llvm::any_of(function.getArguments(), isGiven);
    if (!agrees)
      record(OnPlace, op,
             "has a mask whose dimension " + Twine(axis) +
                 " is not known to count the tokens of the queries",
             own.isTokens() ? own : other);
  }
}

void Checker::visitLoops(OrderedOpInterface op) {
  for (const Access &operand : op.getAccesses())
    if (op.mayBroadcast(operand.value))
      visitBroadcast(op, operand);
  Access result = op.getAccesses().back();
  bool pairsRequests = layouts.pairsRequests(result.value);
  for (unsigned loop = 0; loop < result.map.getNumDims(); ++loop) {
    Role role = roles.ofLoop(op, loop);
    if (result.axisOf(loop)) {
      if (role.batch && pairsRequests)
        begin(op, "pairs each token with the others in", role);
      continue;
    }
    LoopKind kind = op.getLoopKind(loop);
    if (kind == LoopKind::Lookup)
      continue;
    role.split &= kind != LoopKind::Group;
    if (!isa<ReduceOp>(op))
      begin(op, "reduces across", role,
            /*allowsSequence=*/kind == LoopKind::Chain);
    current[OnLocalSum] = {op, "", role, nullptr};
  }
  if (auto reduction = dyn_cast<ReduceOp>(*op))
    visitReduction(reduction);
}

/// Whether a lookup's `index` is the position in a loop over its dimension.
bool Checker::followsLoop(OpOperand &index, Operation *outer) {
  auto lookup = dyn_cast<tensor::ExtractOp>(index.getOwner());
  auto position = index.get().getDefiningOp<IndexOp>();
  return lookup && position &&
         sizes.dimensionOfLoop(outer, position.getLoop()) ==
             sizes.dimensionOf(lookup.getTensor(),
                               index.getOperandNumber() - 1);
}

/// Whether an input has a part in `index`.
static bool comesFromInput(Value index) {
  SetVector<Value> sources;
  sources.insert(index);
  for (size_t next = 0; next < sources.size(); ++next) {
    Operation *op = sources[next].getDefiningOp();
    if (op ? isa<tensor::ExtractOp>(op)
           : !isControlFlow(
                 Value(sources[next]).getParentBlock()->getParentOp()))
      return true;
    if (op && !isa<tensor::DimOp>(op))
      sources.insert_range(op->getOperands());
  }
  return false;
}

void Checker::visitOrdered(OrderedOpInterface op) {
  if (!op.getAccesses().empty())
    visitLoops(op);
  for (Value operand : op->getOperands())
    if (operand.getType().isIntOrIndex())
      begin(op, "depends on the size of", roles.of(operand));
  if (std::optional<IndexUse> use = op.getIndexUse()) {
    Role role = roles.ofLoop(op, use->loop);
    // Only the caller can say where a rank's part lies.
    role.split &= use->offset && !comesFromInput(use->offset);
    begin(op, "depends on an element's index in", role);
  }
  if (std::optional<Axis> joined = op.getJoinedAxis()) {
    Role role = roles.of(joined->value, joined->position);
    begin(op, "gathers out of order",
          {.split = role.interleaved, .origin = role.origin});
    SetVector<Value> parts;
    parts.insert(joined->value);
    bool isSplitElsewhere = llvm::any_of(
        llvm::seq(cast<ShapedType>(joined->value.getType()).getRank()),
        [&](int64_t axis) { return roles.of(joined->value, axis).split; });
    if (!role.split && !current[OnSplit].origin &&
        (isSplitElsewhere || areSameOnAllRanks(function, parts)))
      record(OnSplit, op, "gathers along a dimension that is not sharded");
  }
}

void Checker::visitLookup(tensor::ExtractOp lookup, Operation *outer) {
  constexpr StringLiteral what = "picks by its index an element of";
  for (OpOperand &index : lookup.getIndicesMutable()) {
    if (followsLoop(index, outer))
      continue;
    Role role = roles.of(lookup.getTensor(), index.getOperandNumber() - 1);
    begin(lookup, what, role, /*allowsSequence=*/comesFromInput(index.get()));
    // The rows of the result may now be requests, although no role says so.
    if (auto result = dyn_cast<ShapedType>(outer->getResultTypes().front());
        role.batch && result && result.getRank() != 0)
      loseOrigin(lookup, what, role);
  }
}

void Checker::visitBody(Operation *inner, Operation *outer) {
  if (auto position = dyn_cast<IndexOp>(inner))
    if (!llvm::all_of(inner->getUses(), [&](OpOperand &use) {
          return isMeant(use.getOwner()) || followsLoop(use, outer);
        }))
      begin(inner, "depends on an element's index in",
            roles.ofLoop(outer, position.getLoop()));
  if (auto lookup = dyn_cast<tensor::ExtractOp>(inner))
    visitLookup(lookup, outer);
  for (Value operand : inner->getOperands()) {
    if (operand.getParentBlock() == inner->getBlock())
      continue;
    read(inner, operand);
    if (operand.getType().isIntOrIndex() && !isMeant(operand.getDefiningOp()))
      begin(inner, "depends on the size of", roles.of(operand));
  }
}

//===----------------------------------------------------------------------===//
// Other ops
//===----------------------------------------------------------------------===//

/// Whether `tensor` is being put together from parts, as by a concatenation.
static bool isAssembled(Value tensor) {
  while (auto write = tensor.getDefiningOp<tensor::InsertSliceOp>())
    tensor = write.getDest();
  auto fill = tensor.getDefiningOp<MapOp>();
  return fill ? fill.getInputs().empty()
              : tensor.getDefiningOp<tensor::EmptyOp>() != nullptr;
}

void Checker::visitSlice(Operation *op, const Slice &slice) {
  for (int64_t axis = 0; axis < std::ssize(slice.axes); ++axis) {
    std::optional<int64_t> own = slice.axes[axis];
    if (sizes.takesAll(slice, axis))
      continue;
    // Appending to a cache, or writing into it, moves no token out of order.
    Role role = roles.of(slice.whole, axis);
    bool extendsSequence = isa<tensor::InsertSliceOp>(op);
    bool isStep = sizes.stepsThrough(slice, axis);
    begin(op, "takes by their index a part of", role,
          extendsSequence || isStep);
    if (isStep)
      continue;
    if (own)
      begin(op, "takes by their index the elements for",
            roles.of(slice.part, *own), extendsSequence);
    for (OpFoldResult place : {slice.offsets[axis], slice.strides[axis]})
      if (auto value = dyn_cast<Value>(place))
        begin(op, "depends on the size of", roles.of(value),
              extendsSequence && role.sequence && isAssembled(slice.whole));
  }
}

/// An export with static shapes has a copy of some constants for each request.
static bool repeatsAlong(arith::ConstantOp op, int64_t axis) {
  auto resource = dyn_cast<DenseResourceElementsAttr>(op.getValue());
  ArrayRef<char> data = resource ? resource.getData() : ArrayRef<char>();
  if (data.empty())
    return false;
  ArrayRef<int64_t> shape = resource.getType().getShape();
  size_t run = data.size() / llvm::product_of(shape.take_front(axis));
  size_t step = run / shape[axis];
  for (; !data.empty(); data = data.drop_front(run))
    if (data.take_front(run - step) != data.slice(step, run - step))
      return false;
  return true;
}

/// Ops whose result shows where in a dimension an element lies.
void Checker::visitShape(Operation *op) {
  if (std::optional<Slice> slice = Slice::of(op))
    visitSlice(op, *slice);
  if (auto exchange = dyn_cast<ExchangeOp>(op);
      exchange && exchange.getKind() == ExchangeKind::CountTokens)
    begin(op, "counts the tokens of", {.batch = true});
  if (layouts.mixesTokens(op))
    loseOrigin(op, "regroups the elements of different tokens in", {});
  if (shards.mixesRanks(op))
    begin(op, "regroups the elements of different ranks in", {.split = true});
  if (auto constant = dyn_cast<arith::ConstantOp>(op))
    if (auto type = dyn_cast<RankedTensorType>(constant.getType()))
      for (int64_t axis = 0; axis < type.getRank(); ++axis)
        if (!repeatsAlong(constant, axis))
          begin(op, "has a value for each index in", roles.of(constant, axis));
}

static bool isTokenCount(Value counts) {
  while (auto cast = counts.getDefiningOp<tensor::CastOp>())
    counts = cast.getSource();
  auto exchange = counts.getDefiningOp<ExchangeOp>();
  return exchange && exchange.getKind() == ExchangeKind::CountTokens;
}

/// Counts of the tokens' own choices say where their rows lie, and not what
/// they hold. Any other count could choose a token's expert.
static bool onlyPlacesRows(OpOperand &operand) {
  if (!isTokenCount(operand.get()))
    return false;
  auto op = dyn_cast<OrderedOpInterface>(operand.getOwner());
  return op ? op.getOperandKind(operand) == OperandKind::Counts
            : isa<CountRowsOp>(operand.getOwner());
}

/// Whether the loop takes the tokens of a tensor one after the other.
static bool isChain(Operation *op, const SizeAnalysis &sizes) {
  auto loop = dyn_cast<scf::ForOp>(op);
  return loop &&
         llvm::any_of(loop.getInductionVar().getUsers(), [&](Operation *user) {
           std::optional<Slice> slice = Slice::of(user);
           return slice &&
                  llvm::any_of(
                      llvm::seq(std::ssize(slice->axes)), [&](int64_t axis) {
                        return getCountingLoop(slice->offsets[axis]) == loop &&
                               sizes.stepsThrough(*slice, axis);
                      });
         });
}

/// All that leaves a loop or a branch depends on what steers it.
void Checker::visitControlFlow(Operation *op) {
  auto loop = dyn_cast<scf::ForOp>(op);
  for (Value steering :
       op->getOperands().take_front(loop ? loop.getNumControlOperands() : 1)) {
    inherit(steering);
    if (!isMeant(steering.getDefiningOp()))
      begin(op,
            loop ? "repeats according to the size of"
                 : "branches on the size of",
            roles.of(steering), /*allowsSequence=*/isChain(op, sizes));
  }
  for (Value result : op->getResults())
    pass(result);
  auto handOver = [&](Operation *giver) {
    bool hasChanged = false;
    for (auto [from, to] : getHandovers(giver)) {
      current = {};
      read(giver, from);
      hasChanged |= pass(to) && isa<BlockArgument>(to);
    }
    return hasChanged;
  };
  handOver(op);
  // What one iteration passes on may reach other values in the next.
  for (Region &region : op->getRegions())
    for (Block &block : region)
      do
        for (Operation &inner : block.without_terminator())
          visit(&inner);
      while (handOver(block.getTerminator()));
}

void Checker::visit(Operation *op) {
  if (isMeant(op) || rejected.contains(op))
    return;
  current = {};
  if (isControlFlow(op))
    return visitControlFlow(op);
  // A size is not computed from the elements.
  if (isa<tensor::DimOp>(op))
    inherit(sizeSources.lookup(sizes.dimensionOf(op->getResult(0))));
  else
    for (OpOperand &operand : op->getOpOperands())
      if (!onlyPlacesRows(operand))
        read(op, operand.get());
  for (Region &region : op->getRegions()) {
    if (failed(verifyElementwise(region)))
      rejected.insert(op);
    for (Operation &inner : region.getOps())
      if (!isMeant(&inner))
        visitBody(&inner, op);
  }
  if (auto ordered = dyn_cast<OrderedOpInterface>(op))
    visitOrdered(ordered);
  if (auto lookup = dyn_cast<tensor::ExtractOp>(op)) {
    visitLookup(lookup, op);
    for (Value index : lookup.getIndices())
      begin(op, "depends on the size of", roles.of(index));
  }
  visitShape(op);
  if (op->getNumResults() == 1 && op->getResult(0).getType().isIndex() &&
      (current[OnBatch].origin || current[OnPlace].origin ||
       current[OnSplit].origin))
    sizeSources.try_emplace(sizes.dimensionOf(op->getResult(0)),
                            op->getResult(0));
  if (llvm::any_of(op->getOperandTypes(), llvm::IsaPred<CommType>))
    current[OnLocalSum] = {};
  for (Value result : op->getResults())
    pass(result);
}

} // namespace mc2::proof
