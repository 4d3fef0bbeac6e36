#include "compiler/conversion/to_ordered/Ordering.h"

#include "compiler/analysis/ControlFlow.h"
#include "compiler/analysis/Invariance.h"
#include "compiler/analysis/Roles.h"
#include "compiler/conversion/to_ordered/Patterns.h"
#include "compiler/conversion/to_ordered/Pinning.h"
#include "compiler/conversion/to_ordered/Preparation.h"
#include "dialects/mc2/AttributeNames.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Transforms/DialectConversion.h"

using namespace mlir;

namespace mc2 {

bool isKernelOnTensors(func::FuncOp function) {
  return !function->hasAttr(attr::kernel) && !function->hasAttr(attr::scalar) &&
         !function->getParentOp()->hasAttr(attr::target) &&
         llvm::none_of(function.getArgumentTypes(), llvm::IsaPred<MemRefType>);
}

void eraseUnusedOps(func::FuncOp function) {
  SmallVector<Operation *> program = getProgram(function);
  for (Operation *op : llvm::reverse(program))
    if (isOpTriviallyDead(op) || (isa<func::CallOp>(op) && op->use_empty()))
      op->erase();
}

/// The size that `op` asks for, from where it was first given. Null if it asks
/// there already.
static Value findEarlierSize(tensor::DimOp op) {
  std::optional<int64_t> axis = op.getConstantIndex();
  if (!axis || *axis < 0 || *axis >= op.getSource().getType().getRank())
    return nullptr;
  Value tensor = op.getSource();
  while (auto user = tensor.getDefiningOp<DestinationStyleOpInterface>())
    tensor = user.getTiedOpOperand(cast<OpResult>(tensor))->get();
  auto empty = tensor.getDefiningOp<tensor::EmptyOp>();
  if (empty && empty.getType().isDynamicDim(*axis))
    return empty.getDynamicSize(*axis);
  op.getSourceMutable().assign(tensor);
  return nullptr;
}

void resolveSizes(func::FuncOp function) {
  for (auto op : getProgramOps<tensor::DimOp>(function))
    if (Value size = findEarlierSize(op); size && !op->hasAttr(attr::meant))
      op.replaceAllUsesWith(size);
  eraseUnusedOps(function);
}

/// Scalar code outside of bodies is pinned too, as a tensor of one element.
static Value pinScalar(TensorBuilder &b, Value scalar, bool &hasFailed) {
  Value pinned = b.map({}, {}, scalar.getType(), [&](ValueRange) {
    Pinner pinner(b, hasFailed);
    return pinner.finish(pinner.pin(scalar));
  });
  return tensor::ExtractOp::create(b, pinned, ValueRange());
}

/// Once the rest is ordered, scalar floats are left only on their way to a
/// named op's operand, an offset or a size.
static LogicalResult pinRemainingScalars(func::FuncOp function) {
  bool hasFailed = false;
  SmallVector<Operation *> program = getProgram(function);
  for (Operation &op : llvm::make_pointee_range(llvm::reverse(program))) {
    if (op.getNumResults() != 1 || !op.getResult(0).getType().isIntOrFloat() ||
        op.getNumRegions() != 0)
      continue;
    TensorBuilder b(&op);
    if (isOpTriviallyDead(&op))
      op.erase();
    else if (!isOrderedOp(&op))
      b.replaceWith(pinScalar(b, op.getResult(0), hasFailed));
  }
  return failure(hasFailed);
}

/// An op that is neither legal nor has a pattern stays. The proof then names
/// it, unless it is scalar code that a body has taken along.
static LogicalResult convertToOrdered(func::FuncOp function) {
  MLIRContext *context = function.getContext();
  bool hasFailed = false;
  ConversionTarget target(*context);
  target.markUnknownOpDynamicallyLegal(
      [&](Operation *op) -> std::optional<bool> {
        // Bodies are pinned with their op, and the first error ends the work.
        if (hasFailed || !isInProgram(op))
          return true;
        // A constant tensor of one value becomes a fill.
        if (isOrderedOp(op) && !isa<arith::ConstantOp>(op))
          return true;
        // Each named op must go.
        if (isa_and_nonnull<MC2Dialect>(op->getDialect()) &&
            llvm::any_of(op->getResultTypes(), llvm::IsaPred<TensorType>))
          return false;
        return std::nullopt;
      });

  RewritePatternSet patterns(context);
  populateNamedOpPatterns(patterns);
  populateExchangePatterns(patterns);
  populateLayerOpPatterns(patterns);
  populateLinalgPatterns(patterns, hasFailed);
  populateTensorPatterns(patterns, hasFailed);

  ConversionConfig config;
  // Folding would compute math ops with the host's libm.
  config.foldingMode = DialectConversionFoldingMode::Never;
  // Patterns look at the ops that give their operands, as those now are.
  config.allowPatternRollback = false;
  return failure(failed(applyPartialConversion(function, target,
                                               std::move(patterns), config)) ||
                 hasFailed);
}

/// Which dimensions are sequences shows only once all ops have loops.
static LogicalResult chainAlongSequences(func::FuncOp function,
                                         const DenseSet<Operation *> &written) {
  if (llvm::none_of(function.getArguments(), [&](BlockArgument argument) {
        return function.getArgAttr(argument.getArgNumber(), attr::sequence);
      }))
    return success();
  std::optional<SizeAnalysis> sizes = SizeAnalysis::run(function);
  if (!sizes)
    return failure();
  Roles roles(function, *sizes);
  for (auto op : getProgramOps<ReduceOp>(function))
    if (std::optional<unsigned> loop = op.getReducedLoop();
        loop && !written.contains(op) && !op.getComm() &&
        isa<HalvingAttr>(op.getOrder()) && roles.ofLoop(op, *loop).sequence)
      op.setOrderAttr(ChainAttr::get(op.getContext()));
  return success();
}

/// Pinning follows a scalar's operands by recursion.
static LogicalResult verifyScalarDepth(func::FuncOp function) {
  constexpr int limit = 4096;
  DenseMap<Operation *, int> depths;
  WalkResult result = function.walk([&](Operation *op) -> WalkResult {
    int depth = 1;
    for (Value operand : op->getOperands())
      if (!isa<TensorType>(operand.getType()))
        depth = std::max(depth, depths.lookup(operand.getDefiningOp()) + 1);
    depths[op] = depth;
    if (depth > limit)
      return op->emitOpError()
             << "ends a chain of more than " << limit << " scalar ops";
    return success();
  });
  return failure(result.wasInterrupted());
}

static LogicalResult refuseState(func::FuncOp function) {
  for (Operation *op : getProgram(function))
    if (op->getName().getDialectNamespace() == "ml_program")
      return op->emitOpError(
          "keeps state between calls, so a result would depend on earlier "
          "batches; export the module after eval(), or pass the random numbers "
          "in");
  return success();
}

static LogicalResult prepare(func::FuncOp function) {
  if (failed(refuseState(function)) || failed(flattenControlFlow(function)) ||
      failed(verifyScalarDepth(function)) || failed(orderTorchOps(function)))
    return failure();
  expandReshapes(function);
  orderAssertions(function);
  return failure(failed(foldSizes(function)) ||
                 failed(hoistAssertions(function)) ||
                 failed(fuseCollectives(function)));
}

LogicalResult orderFunction(func::FuncOp function) {
  if (failed(prepare(function)))
    return failure();
  DenseSet<Operation *> written;
  for (auto op : getProgramOps<ReduceOp>(function))
    written.insert(op);
  if (failed(convertToOrdered(function)))
    return failure();
  eraseUnusedOps(function);
  if (failed(pinRemainingScalars(function)))
    return failure();
  resolveSizes(function);
  return chainAlongSequences(function, written);
}

} // namespace mc2
