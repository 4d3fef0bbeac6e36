#include "compiler/transforms/InPlace.h"

#include "compiler/analysis/ControlFlow.h"
#include "compiler/builder/TensorBuilder.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;
using namespace mlir::bufferization;

namespace mc2 {

namespace {

/// The memory that a tensor will lie in.
struct Memory {
  /// The tensor that it begins as.
  Value first;
  /// The tensor is no slice of it, and has not been reshaped.
  bool isWhole = true;
};

class Writes {
public:
  explicit Writes(func::FuncOp function);
  void visit(Block &block);

private:
  struct LastUse {
    /// It is in the tensor's own block.
    Operation *op = nullptr;
    int count = 0;
  };

  Value viewed(Value tensor) const { return views.lookup_or(tensor, tensor); }
  Memory memoryOf(Value tensor) const {
    return memories.lookup_or(tensor, Memory{tensor});
  }
  void share(Value tensor, Value other) {
    memories.insert({tensor, memoryOf(other)});
  }
  void makeWritable(OpOperand &destination);
  void visit(Operation *op);
  void carry(scf::ForOp loop);
  void computeInResult(MaterializeInDestinationOp op);

  /// For a view, the tensor whose elements it shows.
  DenseMap<Value, Value> views;
  /// A use of a view counts as one of that tensor.
  DenseMap<Value, LastUse> lastUses;
  DenseMap<Value, Memory> memories;
  DenseSet<Value> inResults;
};

} // namespace

static bool isTensor(Value value) { return isa<TensorType>(value.getType()); }

static bool isView(Operation *op) {
  return isa<tensor::CastOp, tensor::ExtractSliceOp, tensor::CollapseShapeOp,
             tensor::ExpandShapeOp>(op);
}

static Value copyBefore(Operation *op, Value tensor) {
  Emitter b(op);
  if (Operation *empty = tensor.getDefiningOp<tensor::EmptyOp>())
    return b.clone(*empty)->getResult(0);
  return AllocTensorOp::create(b, cast<RankedTensorType>(tensor.getType()),
                               ValueRange(), tensor);
}

/// An ordered op does not read its destination, so any will do.
static void separateDestinations(OrderedOpInterface op) {
  for (OpOperand &out : op.asDestinationStyle().getDpsInitsMutable()) {
    Value tensor = out.get();
    if (!isTensor(tensor) ||
        (tensor.getDefiningOp<tensor::EmptyOp>() &&
         tensor.getParentBlock() == op->getBlock() &&
         llvm::all_of(tensor.getUses(), [&](OpOperand &use) {
           return &use == &out || isa<tensor::DimOp>(use.getOwner());
         })))
      continue;
    TensorBuilder b(op);
    out.set(b.createOrFold<tensor::CastOp>(
        tensor.getType(),
        b.empty(b.sizesOf(tensor), getElementTypeOrSelf(tensor))));
  }
}

Writes::Writes(func::FuncOp function) {
  function.getBody().walk<WalkOrder::PreOrder>([&](Operation *op) {
    if (isa<tensor::DimOp>(op))
      return;
    if (isView(op))
      views.insert({op->getResult(0), viewed(op->getOperand(0))});
    for (Value operand : llvm::make_filter_range(op->getOperands(), isTensor)) {
      Value tensor = viewed(operand);
      Operation *user = tensor.getParentBlock()->findAncestorOpInBlock(*op);
      LastUse &last = lastUses[tensor];
      last = {user, last.op == user ? last.count + 1 : 1};
    }
  });
}

void Writes::makeWritable(OpOperand &destination) {
  Value tensor = viewed(destination.get());
  LastUse last = lastUses.lookup(tensor);
  if (last.op != destination.getOwner() || last.count != 1 ||
      isa_and_nonnull<ToTensorOp, arith::ConstantOp>(tensor.getDefiningOp()))
    destination.set(copyBefore(destination.getOwner(), destination.get()));
}

void Writes::carry(scf::ForOp loop) {
  Operation *yield = loop.getBody()->getTerminator();
  auto forEachTensor = [&](function_ref<void(OpOperand &, Value)> work) {
    for (auto [next, carried] :
         llvm::zip_equal(yield->getOpOperands(), loop.getRegionIterArgs()))
      if (isTensor(carried))
        work(next, carried);
  };
  // What lies in carried memory must leave it before any of that is replaced.
  forEachTensor([&](OpOperand &next, Value carried) {
    auto [first, isWhole] = memoryOf(next.get());
    if (llvm::is_contained(loop.getRegionIterArgs(), first) &&
        (first != carried || !isWhole))
      next.set(copyBefore(yield, next.get()));
  });
  Emitter b(yield);
  forEachTensor([&](OpOperand &next, Value carried) {
    next.set(
        MaterializeInDestinationOp::create(b, next.get(), carried).getResult());
  });
}

void Writes::computeInResult(MaterializeInDestinationOp op) {
  auto [first, isWhole] = memoryOf(op.getSource());
  if (!isWhole ||
      !isa_and_nonnull<tensor::EmptyOp, AllocTensorOp>(first.getDefiningOp()) ||
      !inResults.insert(first).second)
    return;
  Emitter b(first.getDefiningOp());
  Value result = b.createOrFold<tensor::CastOp>(
      first.getType(),
      ToTensorOp::create(b, op.getSource().getType(), op.getDest(),
                         /*restrict=*/true, /*writable=*/true));
  if (auto copy = first.getDefiningOp<AllocTensorOp>())
    result = MaterializeInDestinationOp::create(b, copy.getCopy(), result)
                 .getResult();
  first.replaceAllUsesWith(result);
}

void Writes::visit(Operation *op) {
  if (isView(op)) {
    Memory memory = memoryOf(op->getOperand(0));
    memory.isWhole &= isa<tensor::CastOp>(op);
    memories[op->getResult(0)] = memory;
  } else if (auto loop = dyn_cast<scf::ForOp>(op)) {
    for (auto [init, result] :
         llvm::zip_equal(loop.getInitArgsMutable(), loop.getResults()))
      if (isTensor(result)) {
        makeWritable(init);
        share(result, init.get());
      }
    visit(*loop.getBody());
    carry(loop);
  } else if (auto branch = dyn_cast<scf::IfOp>(op)) {
    for (Region &region : op->getRegions())
      for (Block &block : region)
        visit(block);
    // Both branches end by writing to the same tensors.
    for (auto [from, to] : getHandovers(branch.thenYield()))
      share(to, from);
  } else if (auto store = dyn_cast<MaterializeInDestinationOp>(op)) {
    if (store.getResult())
      share(store.getResult(), store.getDest());
    else
      computeInResult(store);
  } else if (auto styled = dyn_cast<DestinationStyleOpInterface>(op)) {
    for (OpResult result : op->getResults()) {
      OpOperand &destination = *styled.getTiedOpOperand(result);
      if (!isa<OrderedOpInterface>(op))
        makeWritable(destination);
      share(result, destination.get());
    }
  }
}

void Writes::visit(Block &block) {
  for (Operation &op : block)
    visit(&op);
}

void prepareWritesInPlace(func::FuncOp function) {
  for (auto op : getProgramOps<OrderedOpInterface>(function))
    separateDestinations(op);
  Writes(function).visit(function.front());
  // Bufferization would keep a copy that nothing reads.
  for (auto copy : getProgramOps<AllocTensorOp>(function))
    if (copy->use_empty())
      copy.erase();
}

} // namespace mc2
