#include "compiler/analysis/Invariance.h"

#include "compiler/analysis/Roles.h"
#include "dialects/mc2/AttributeNames.h"
#include "dialects/mc2/Ops.h"
#include "dialects/mc2/ParameterNames.h"
#include "dialects/mc2/ScalarOps.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;

namespace mc2 {

bool isOrderedOp(Operation *op) {
  auto isInteger = [](Type type) { return type.isIntOrIndex(); };
  if (isExactKind(op))
    return llvm::all_of(op->getOperandTypes(), isInteger) &&
           llvm::all_of(op->getResultTypes(), isInteger);
  return isa<OrderedOpInterface, CountRowsOp, BarrierOp, ShareSizeOp,
             TotalSizeOp, RequireOp, arith::ConstantOp, func::ReturnOp,
             tensor::EmptyOp, tensor::CastOp, tensor::DimOp, tensor::ExtractOp,
             tensor::ExtractSliceOp, tensor::InsertSliceOp,
             tensor::CollapseShapeOp, tensor::ExpandShapeOp>(op);
}

namespace {

/// What a value may depend on, beyond its own token.
enum Dependence {
  /// Other requests, or a token's place among them.
  OnBatch,
  /// The number of ranks, or which part each has.
  OnSplit,
  /// Harmless as such: a reduction on this rank, which a sum over ranks would
  /// continue in an order of its own.
  OnLocalSum,
  DependenceCount
};

struct Trace {
  /// Where it began, and why.
  Operation *origin = nullptr;
  std::string reason;
  Role role;
  /// The operand that brought it here; null at the origin.
  Value from;
};

using Traces = std::array<Trace, DependenceCount>;

class Checker {
public:
  Checker(func::FuncOp function, const SizeAnalysis &sizes)
      : function(function), sizes(sizes), roles(function, sizes) {}

  LogicalResult run();

private:
  void visit(Operation *op);
  void inherit(Value operand);
  /// `op` does `what` to a dimension with `role`: "reduces across" ...
  void begin(Operation *op, const Twine &what, const Role &role,
             bool allowsSequence = false);
  void visitOrdered(OrderedOpInterface op);
  void visitLoops(OrderedOpInterface op);
  void visitReduction(ReduceOp op);
  void visitRankSum(ReduceOp op);
  void visitShape(Operation *op);
  void visitBody(Operation *inner, Operation *outer);
  void visitLookup(tensor::ExtractOp lookup, Operation *outer);
  void visitSlice(Operation *op, const Slice &slice);
  bool followsLoop(OpOperand &index, Operation *outer);
  void checkResult(OpOperand &result);
  void notePath(InFlightDiagnostic &error, Value end, Dependence dependence);
  void noteRole(InFlightDiagnostic &error, const Role &role);
  InFlightDiagnostic reject(Operation *op) {
    rejected.insert(op);
    return emitError(op->getLoc());
  }

  func::FuncOp function;
  const SizeAnalysis &sizes;
  Roles roles;
  DenseMap<Value, Traces> traces;
  /// Those of the op that is being visited.
  Traces current;
  /// For a class of sizes, an integer that it was computed as.
  DenseMap<unsigned, Value> sizeSources;
  DenseSet<Operation *> rejected;
};

} // namespace

static constexpr StringLiteral hint =
    "if this is intended, mark the op with {mc2.meant}";

static bool isMeant(Operation *op) { return op && op->hasAttr(attr::meant); }

void Checker::inherit(Value operand) {
  auto known = traces.find(operand);
  if (known == traces.end())
    return;
  for (auto [own, given] : llvm::zip_equal(current, known->second))
    if (given.origin && !own.origin)
      own = {given.origin, given.reason, given.role, operand};
}

void Checker::begin(Operation *op, const Twine &what, const Role &role,
                    bool allowsSequence) {
  auto record = [&](Dependence dependence, StringRef dimension) {
    if (!current[dependence].origin)
      current[dependence] = {op, (what + " " + dimension).str(), role, nullptr};
  };
  if (role.batch || (role.sequence && !allowsSequence))
    record(OnBatch, role.batch ? "the batch" : "a sequence");
  if (role.split)
    record(OnSplit, "a dimension that is split among the ranks");
}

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
      current[OnSplit] = {
          op, "adds what is the same on all ranks", {}, nullptr};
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
  if (!loop)
    return visitRankSum(op);
  Role role = roles.ofLoop(op, *loop);
  if (op.getComm() && !role.split && declaresSharding(function))
    current[OnSplit] = {
        op,
        "sums over the ranks along a dimension that is not sharded",
        {},
        nullptr};
  if (role.sequence && isa<HalvingAttr>(op.getOrder())) {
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

void Checker::visitLoops(OrderedOpInterface op) {
  Access result = op.getAccesses().back();
  DenseSet<unsigned> dimensions;
  for (unsigned loop = 0; loop < result.map.getNumDims(); ++loop) {
    Role role = roles.ofLoop(op, loop);
    if (result.axisOf(loop)) {
      if (auto dimension = sizes.dimensionOfLoop(op, loop);
          dimension && !dimensions.insert(*dimension).second && role.batch)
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
    if (!op || isa<tensor::ExtractOp>(op))
      return true;
    if (!isa<tensor::DimOp>(op))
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
  }
}

void Checker::visitLookup(tensor::ExtractOp lookup, Operation *outer) {
  for (OpOperand &index : lookup.getIndicesMutable())
    if (!followsLoop(index, outer))
      begin(lookup, "picks by its index an element of",
            roles.of(lookup.getTensor(), index.getOperandNumber() - 1),
            /*allowsSequence=*/comesFromInput(index.get()));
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
    if (operand.getParentBlock() != outer->getBlock())
      continue;
    inherit(operand);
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
    unsigned whole = sizes.dimensionOf(slice.whole, axis);
    std::optional<int64_t> size = sizes.getDimensions()[whole].size;
    if (isZeroInteger(slice.offsets[axis]) &&
        isOneInteger(slice.strides[axis]) &&
        ((own && sizes.dimensionOf(slice.part, *own) == whole) ||
         (size && size == getConstantIntValue(slice.sizes[axis]))))
      continue;
    // Appending to a cache, or writing into it, moves no token out of order.
    Role role = roles.of(slice.whole, axis);
    bool extendsSequence = isa<tensor::InsertSliceOp>(op);
    begin(op, "takes by their index a part of", role, extendsSequence);
    if (own)
      begin(op, "takes by their index the elements for",
            roles.of(slice.part, *own), extendsSequence);
    for (OpFoldResult place : {slice.offsets[axis], slice.strides[axis]})
      if (auto value = dyn_cast<Value>(place))
        begin(op, "depends on the size of", roles.of(value),
              extendsSequence && role.sequence && isAssembled(slice.whole));
  }
}

/// Ops whose result shows where in a dimension an element lies.
void Checker::visitShape(Operation *op) {
  if (std::optional<Slice> slice = Slice::of(op))
    visitSlice(op, *slice);
  if (auto exchange = dyn_cast<ExchangeOp>(op);
      exchange && exchange.getKind() == ExchangeKind::CountTokens)
    begin(op, "counts the tokens of", {.batch = true});
  if (roles.mixesTokens(op))
    begin(op, "regroups the elements of different tokens in", {.batch = true});
  if (auto constant = dyn_cast<arith::ConstantOp>(op))
    if (auto type = dyn_cast<RankedTensorType>(constant.getType()))
      for (int64_t axis = 0; axis < type.getRank(); ++axis)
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

void Checker::visit(Operation *op) {
  if (isMeant(op))
    return;
  current = {};
  // A size is not computed from the elements.
  if (isa<tensor::DimOp>(op))
    inherit(sizeSources.lookup(sizes.dimensionOf(op->getResult(0))));
  else
    for (OpOperand &operand : op->getOpOperands())
      if (!onlyPlacesRows(operand))
        inherit(operand.get());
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
      (current[OnBatch].origin || current[OnSplit].origin))
    sizeSources.try_emplace(sizes.dimensionOf(op->getResult(0)),
                            op->getResult(0));
  if (llvm::any_of(op->getOperandTypes(), llvm::IsaPred<CommType>))
    current[OnLocalSum] = {};
  for (Value result : op->getResults())
    traces[result] = current;
}

//===----------------------------------------------------------------------===//
// Reports
//===----------------------------------------------------------------------===//

void Checker::notePath(InFlightDiagnostic &error, Value end,
                       Dependence dependence) {
  SetVector<Location> path;
  Location origin = traces[end][dependence].origin->getLoc();
  for (Value value = end; value; value = traces[value][dependence].from)
    if (value.getLoc() != origin && traces[value][dependence].from)
      path.insert(value.getLoc());
  // The ends of a long path say the most.
  constexpr size_t shown = 3;
  for (auto [step, location] : llvm::enumerate(llvm::reverse(path)))
    if (step < shown || step + shown >= path.size())
      error.attachNote(location) << "its result flows through here";
}

void Checker::noteRole(InFlightDiagnostic &error, const Role &role) {
  if (!role.origin)
    return;
  Diagnostic &note = error.attachNote(role.origin.getLoc());
  note << "the dimension comes from "
       << getArgumentName(function, role.origin.getArgNumber());
  if (role.isDefault)
    note << ", whose first one is the batch unless " << attr::batch << " or "
         << attr::sequence << " says otherwise";
}

void Checker::checkResult(OpOperand &result) {
  Value value = result.get();
  auto type = dyn_cast<RankedTensorType>(value.getType());
  bool isPerToken =
      type && llvm::any_of(llvm::seq(type.getRank()), [&](int64_t axis) {
        return roles.of(value, axis).isTokens();
      });
  for (Dependence dependence : {OnBatch, OnSplit}) {
    Trace trace = traces.lookup(value)[dependence];
    // A result for the whole batch, such as a loss, is bound to depend on it.
    if (!trace.origin || rejected.contains(trace.origin) ||
        (dependence == OnBatch && !isPerToken && trace.role.batch))
      continue;
    InFlightDiagnostic error = reject(trace.origin);
    error << "this op " << trace.reason << ", and "
          << (dependence == OnSplit ? "so a result is tied to the split"
                                    : "that reaches a token's result");
    noteRole(error, trace.role);
    notePath(error, value, dependence);
    error.attachNote(result.getOwner()->getLoc())
        << "it is returned here; " << hint;
  }
}

LogicalResult Checker::run() {
  for (Operation &op : function.getOps()) {
    if (isOrderedOp(&op) || isMeant(&op))
      continue;
    InFlightDiagnostic error = reject(&op);
    error << "'" << op.getName() << "' is unknown to the check of invariance, "
          << "so nothing can be proved about its result";
    error.attachNote()
        << "docs/guide/programs.md lists the ops that kernels take";
  }
  // Sizes are not followed through them, which would lead to false reports.
  if (!rejected.empty())
    return failure();
  for (Operation &op : function.getOps())
    visit(&op);
  for (OpOperand &result : function.front().back().getOpOperands())
    checkResult(result);
  return success(rejected.empty());
}

LogicalResult proveInvariance(func::FuncOp function) {
  std::optional<SizeAnalysis> sizes = SizeAnalysis::run(function);
  return sizes ? Checker(function, *sizes).run() : failure();
}

} // namespace mc2
