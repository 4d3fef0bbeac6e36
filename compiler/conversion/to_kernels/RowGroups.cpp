#include "compiler/builder/Matrices.h"
#include "compiler/conversion/to_kernels/Kernels.h"
#include "dialects/mc2rt/Ops.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"

using namespace mlir;

namespace mc2 {

namespace {

/// A norm or a softmax is several maps and reductions, which become one kernel.
class RowGroup {
public:
  explicit RowGroup(Operation *first);

  /// Takes in the next op with effects, if it needs no other row than its own.
  bool tryAdd(Operation *op);
  /// Moves the ops into an `mc2k.rows`, at the place of the last.
  void form();

private:
  void add(Operation *op);
  bool isLocal(Value buffer) const;

  SmallVector<Operation *> ops;
  /// So many leading dimensions of each result make the rows.
  unsigned depth;
  SetVector<Value> written;
  /// The allocations and arguments that the ops use, also through views.
  DenseSet<Value> usedRoots, writtenRoots;
};

} // namespace

static OperandRange getOuts(Operation *op) {
  return cast<DestinationStyleOpInterface>(op).getDpsInits();
}

static Values getTables(Operation *op) {
  Values tables;
  op->walk(
      [&](memref::LoadOp lookup) { tables.push_back(lookup.getMemRef()); });
  return tables;
}

/// The runtime keeps one plan at a time.
static bool needsPlan(Operation *op) {
  auto reduction = dyn_cast<ReduceOp>(op);
  return reduction && reduction.getTree();
}

RowGroup::RowGroup(Operation *first) : depth(getAccesses(first).back().rank()) {
  // In the row order, a whole row gives one element of the result.
  if ((!isa<ReduceOp>(first) || needsPlan(first)) && depth > 0)
    --depth;
  add(first);
}

void RowGroup::add(Operation *op) {
  ops.push_back(op);
  for (Value buffer :
       llvm::concat<Value>(llvm::to_vector(op->getOperands()), getTables(op)))
    usedRoots.insert(skipViews(buffer));
  for (Value out : getOuts(op)) {
    written.insert(out);
    writtenRoots.insert(skipViews(out));
  }
}

bool RowGroup::tryAdd(Operation *op) {
  // LLVM's time grows faster than the length of a function.
  constexpr size_t longest = 32;
  SmallVector<Access> accesses = getAccesses(op);
  if (ops.size() == longest || depth == 0 || accesses.back().rank() < depth ||
      needsPlan(op) || needsPlan(ops.front()) ||
      (op->hasTrait<WalksRows>() && accesses.back().rank() != depth + 1))
    return false;
  AffineMap rows = accesses.back().map.getSliceMap(0, depth);
  bool followsOn = false;
  for (const Access &access : accesses) {
    if (!writtenRoots.contains(skipViews(access.value)))
      continue;
    if (!written.contains(access.value) ||
        access.map.getSliceMap(0, depth) != rows)
      return false;
    // This also shows that it has as many rows.
    followsOn = true;
  }
  if (!followsOn ||
      llvm::any_of(
          getOuts(op),
          [&](Value out) { return usedRoots.contains(skipViews(out)); }) ||
      llvm::any_of(getTables(op), [&](Value table) {
        return writtenRoots.contains(skipViews(table));
      }))
    return false;
  add(op);
  return true;
}

bool RowGroup::isLocal(Value buffer) const {
  return buffer.getDefiningOp<memref::AllocOp>() &&
         llvm::all_of(buffer.getUsers(), [&](Operation *user) {
           return llvm::is_contained(ops, user);
         });
}

static Value createPlan(Emitter &b, ReduceOp reduction) {
  for (const Access &input : reduction.getAccesses())
    if (auto axis = input.axisOf(reduction.getReducedLoop().value_or(0)))
      return rt::PlanOp::create(b, b.getType<PlanType>(),
                                b.dim(input.value, *axis).get(b),
                                reduction.getTree());
  llvm_unreachable("an operand gives the size of each loop");
}

void RowGroup::form() {
  Emitter b(ops.back());
  Values locals = llvm::filter_to_vector(
      written, [&](Value buffer) { return isLocal(buffer); });
  Values sizes;
  for (Value local : locals)
    llvm::append_range(
        sizes, local.getDefiningOp<memref::AllocOp>().getDynamicSizes());
  Value plan = needsPlan(ops.front())
                   ? createPlan(b, cast<ReduceOp>(ops.front()))
                   : nullptr;

  auto rows =
      kernel::RowsOp::create(b, sizes, plan, depth, /*schedule=*/nullptr);
  Block &body = rows.getRegion().emplaceBlock();
  for (Operation *op : ops)
    op->moveBefore(&body, body.end());
  for (Value local : locals) {
    local.replaceAllUsesWith(body.addArgument(local.getType(), local.getLoc()));
    local.getDefiningOp()->erase();
  }
}

/// Whether ops before `op` may as well run after it.
static bool leavesBuffersAlone(Operation *op) {
  return isMemoryEffectFree(op) || isa<memref::AllocOp, RequireOp>(op);
}

void groupRows(Operation *root) {
  SmallVector<Operation *> ops;
  root->walk([&](Operation *op) {
    if ((isa<MapOp, ReduceOp>(op) || op->hasTrait<WalksRows>()) &&
        !isa<kernel::RowsOp>(op->getParentOp()))
      ops.push_back(op);
  });
  for (ArrayRef<Operation *> work = ops; !work.empty();) {
    Operation *next = work.front()->getNextNode();
    RowGroup group(work.consume_front());
    for (; next && !work.empty(); next = next->getNextNode()) {
      if (next == work.front() && group.tryAdd(next))
        work.consume_front();
      else if (!leavesBuffersAlone(next))
        break;
    }
    group.form();
  }
}

} // namespace mc2
