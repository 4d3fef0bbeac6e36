#include "compiler/ordering/Ordering.h"

#include "compiler/analysis/Roles.h"
#include "compiler/ordering/Pinning.h"
#include "dialects/mc2/AttributeNames.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;

namespace mc2 {

bool isKernelOnTensors(func::FuncOp function) {
  return !function->hasAttr(attr::kernel) && !function->hasAttr(attr::scalar) &&
         !function->getParentOp()->hasAttr(attr::target) &&
         llvm::none_of(function.getArgumentTypes(), llvm::IsaPred<MemRefType>);
}

void eraseUnusedOps(func::FuncOp function) {
  for (Block &block : function)
    for (Operation &op : llvm::make_early_inc_range(llvm::reverse(block)))
      if (isOpTriviallyDead(&op) || (isa<func::CallOp>(op) && op.use_empty()))
        op.erase();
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

/// Asking for its size must not keep a tensor alive, or from being fused.
static void resolveSizes(func::FuncOp function) {
  for (auto op : function.getOps<tensor::DimOp>())
    if (Value size = findEarlierSize(op); size && !op->hasAttr(attr::meant))
      op.replaceAllUsesWith(size);
}

/// Scalar code that feeds a named op is pinned too, as a tensor of one element.
static void pinScalarOperands(Operation *op, bool &hasFailed) {
  for (OpOperand &operand : op->getOpOperands()) {
    Value scalar = operand.get();
    Operation *source = scalar.getDefiningOp();
    if (!scalar.getType().isF32() || !source ||
        isa<arith::ConstantOp, tensor::ExtractOp>(source))
      continue;
    TensorBuilder b(op);
    Value pinned = b.map({}, {}, scalar.getType(), [&](ValueRange) {
      Pinner pinner(b, hasFailed);
      return pinner.finish(pinner.pin(scalar));
    });
    operand.set(tensor::ExtractOp::create(b, pinned, ValueRange()));
  }
}

static Values buildReplacement(TensorBuilder &b, Operation *op,
                               bool &hasFailed) {
  Values results = orderNamedOp(b, op);
  if (results.empty())
    results = orderLayerOp(b, op);
  if (results.empty())
    results = orderLinalgOp(b, op, hasFailed);
  if (results.empty())
    results = orderTensorOp(b, op, hasFailed);
  return results;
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
  for (auto op : function.getOps<ReduceOp>())
    if (std::optional<unsigned> loop = op.getReducedLoop();
        loop && !written.contains(op) && !op.getComm() &&
        isa<HalvingAttr>(op.getOrder()) && roles.ofLoop(op, *loop).sequence)
      op.setOrderAttr(ChainAttr::get(op.getContext()));
  return success();
}

LogicalResult orderFunction(func::FuncOp function) {
  if (failed(fuseCollectives(function)))
    return failure();
  DenseSet<Operation *> written;
  for (auto op : function.getOps<ReduceOp>())
    written.insert(op);
  bool hasFailed = false;
  for (Operation &op : llvm::make_early_inc_range(function.getOps())) {
    if (isa_and_nonnull<MC2Dialect>(op.getDialect()) &&
        !isa<MathOp, RoundOp>(op))
      pinScalarOperands(&op, hasFailed);
    TensorBuilder b(&op);
    Values results = buildReplacement(b, &op, hasFailed);
    if (hasFailed)
      return failure();
    if (!results.empty())
      b.replaceWith(results);
  }
  resolveSizes(function);
  eraseUnusedOps(function);
  return chainAlongSequences(function, written);
}

} // namespace mc2
