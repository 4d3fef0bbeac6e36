#include "compiler/analysis/Invariance.h"

#include "compiler/analysis/Checker.h"
#include "compiler/analysis/ControlFlow.h"
#include "dialects/mc2/ParameterNames.h"
#include "dialects/mc2/ScalarOps.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace mlir;

namespace mc2 {

bool isOrderedOp(Operation *op) {
  auto isInteger = [](Type type) { return type.isIntOrIndex(); };
  if (isExactKind(op))
    return llvm::all_of(op->getOperandTypes(), isInteger) &&
           llvm::all_of(op->getResultTypes(), isInteger);
  return isControlFlow(op) ||
         isa<OrderedOpInterface, scf::YieldOp, CountRowsOp, BarrierOp,
             ShareSizeOp, TotalSizeOp, RequireOp, arith::ConstantOp,
             func::ReturnOp, tensor::EmptyOp, tensor::CastOp, tensor::DimOp,
             tensor::ExtractOp, tensor::ExtractSliceOp, tensor::InsertSliceOp,
             tensor::CollapseShapeOp, tensor::ExpandShapeOp>(op);
}

namespace proof {

bool Checker::hasExceptions() {
  return function
      .walk([](Operation *op) {
        return isMeant(op) ? WalkResult::interrupt() : WalkResult::advance();
      })
      .wasInterrupted();
}

void Checker::inherit(Value operand) {
  auto known = traces.find(operand);
  if (known == traces.end())
    return;
  for (auto [own, given] : llvm::zip_equal(current, known->second))
    if (given.origin && !own.origin)
      own = {given.origin, given.reason, given.role, operand};
}

bool Checker::pass(Value value) {
  bool hasChanged = false;
  for (auto [own, given] : llvm::zip_equal(traces[value], current))
    if (given.origin && !own.origin) {
      own = given;
      hasChanged = true;
    }
  return hasChanged;
}

void Checker::record(Dependence dependence, Operation *op, const Twine &reason,
                     const Role &role) {
  std::string text = reason.str();
  if (!current[dependence].origin &&
      (ignored.empty() || !StringRef(text).contains(ignored)))
    current[dependence] = {op, text, role, nullptr};
}

void Checker::begin(Operation *op, const Twine &what, const Role &role,
                    bool allowsSequence) {
  if (role.batch)
    record(OnBatch, op, what + " the batch", role);
  else if (role.sequence && !allowsSequence)
    record(OnPlace, op, what + " a sequence", role);
  if (role.split)
    record(OnSplit, op, what + " a dimension that is split among the ranks",
           role);
}

void Checker::loseOrigin(Operation *op, const Twine &what, const Role &role) {
  record(OnPlace, op, what + " the batch", role);
}

void Checker::read(Operation *op, Value operand) {
  inherit(operand);
  if (asFunctionArgument(operand) && layouts.hasLoosePieces(operand))
    loseOrigin(op, "reads a value for each place in a group of", {});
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
  if (current = traces.lookup(value);
      !current[OnBatch].origin && value.getDefiningOp() &&
      layouts.hasLoosePieces(value) && !hasExceptions()) {
    record(OnPlace, value.getDefiningOp(),
           "leaves the groups that the batch was cut into out of order");
    pass(value);
  }
  if (auto axis = function.getResultAttrOfType<IntegerAttr>(
          result.getOperandNumber(), attr::shard);
      axis && value.getDefiningOp() && !isMeant(value.getDefiningOp()) &&
      !shards.isOneRun(value, axis.getInt())) {
    begin(value.getDefiningOp(), "leaves each rank several runs of",
          {.split = true});
    pass(value);
  }
  for (Dependence dependence : {OnBatch, OnPlace, OnSplit}) {
    Trace trace = traces.lookup(value)[dependence];
    // A result for the whole batch, such as a loss, is bound to depend on it.
    if (!trace.origin || rejected.contains(trace.origin) ||
        (dependence == OnBatch && !isPerToken))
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
  for (Operation *op : getProgram(function)) {
    if (isOrderedOp(op) || isMeant(op))
      continue;
    InFlightDiagnostic error = reject(op);
    error << "'" << op->getName() << "' is unknown to the check of invariance, "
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

DictionaryAttr Checker::describeCoverage() {
  Builder b(function.getContext());
  NamedAttrList covers;
  for (auto [name, flag] : {std::pair{"batch", &Role::batch},
                            {"sequence", &Role::sequence},
                            {"shard", &Role::split}}) {
    NamedAttrList tensors;
    auto add = [&](Value tensor, const std::string &tensorName) {
      auto type = dyn_cast<RankedTensorType>(tensor.getType());
      auto axes = llvm::filter_to_vector(
          llvm::seq(type ? type.getRank() : 0), [&](int64_t axis) {
            return roles.of(tensor, axis).*flag &&
                   (flag != &Role::split || shards.isOneRun(tensor, axis));
          });
      if (!axes.empty())
        tensors.set(tensorName, b.getI64ArrayAttr(axes));
    };
    for (BlockArgument argument : function.getArguments())
      add(argument, getArgumentName(function, argument.getArgNumber()));
    for (OpOperand &result : function.front().back().getOpOperands())
      add(result.get(), getResultName(function, result.getOperandNumber()));
    if (!tensors.empty() && (flag != &Role::split || !addsGivenParts))
      covers.set(name, b.getDictionaryAttr(tensors));
  }
  return b.getDictionaryAttr(covers);
}

} // namespace proof

std::optional<Proof> proveInvariance(func::FuncOp function, StringRef ignored) {
  std::optional<SizeAnalysis> sizes = SizeAnalysis::run(function);
  if (!sizes)
    return std::nullopt;
  proof::Checker checker(function, *sizes, ignored);
  if (failed(checker.run()))
    return std::nullopt;
  return Proof{checker.describeCoverage(),
               checker.hasExceptions() || !ignored.empty()};
}

} // namespace mc2
