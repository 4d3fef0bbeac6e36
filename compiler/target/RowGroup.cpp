#include "compiler/target/RowGroup.h"

#include "compiler/target/RowLoops.h"
#include "dialects/mc2rt/Ops.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"

using namespace mlir;

namespace mc2 {

/// Vector instructions that make taking a task from the pool negligible.
static constexpr int64_t taskCost = 4096;
/// Where one op has the threads to itself, they share out its rows in such
/// runs.
static constexpr int64_t runColumns = 4096;

static Value rootOf(Value buffer) {
  while (auto view = buffer.getDefiningOp<ViewLikeOpInterface>())
    buffer = view.getViewSource();
  return buffer;
}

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
  return isa<ReduceOp>(op) && hasLanesAcrossResult(op);
}

RowGroup::RowGroup(Operation *first) : depth(getAccesses(first).back().rank()) {
  if (hasLanesAcrossResult(first) && depth > 0)
    --depth;
  add(first);
}

void RowGroup::add(Operation *op) {
  ops.push_back(op);
  for (Value buffer :
       llvm::concat<Value>(llvm::to_vector(op->getOperands()), getTables(op)))
    usedRoots.insert(rootOf(buffer));
  for (Value out : getOuts(op)) {
    written.insert(out);
    writtenRoots.insert(rootOf(out));
  }
}

bool RowGroup::tryAdd(Operation *op) {
  SmallVector<Access> accesses = getAccesses(op);
  if (depth == 0 || accesses.back().rank() < depth || needsPlan(op) ||
      needsPlan(ops.front()))
    return false;
  AffineMap rows = accesses.back().map.getSliceMap(0, depth);
  bool followsOn = false;
  for (const Access &access : accesses) {
    if (!writtenRoots.contains(rootOf(access.value)))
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
          [&](Value out) { return usedRoots.contains(rootOf(out)); }) ||
      llvm::any_of(getTables(op), [&](Value table) {
        return writtenRoots.contains(rootOf(table));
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

Index RowGroup::estimateCost(CpuEmitter &b, Operation *op) const {
  constexpr int64_t routineCost = 24;
  int64_t instructions = 0;
  for (Operation &inner : op->getRegion(0).getOps())
    instructions += isa<MathOp>(inner) ? routineCost : 1;
  SmallVector<Access> accesses = getAccesses(op);
  Index elements = b.index(Index(instructions).get(b));
  for (unsigned loop = 0; loop < accesses.back().map.getNumDims(); ++loop) {
    if (accesses.back().axisOf(loop).value_or(depth) < depth)
      continue;
    for (const Access &access : accesses)
      if (std::optional<unsigned> axis = access.axisOf(loop)) {
        elements = elements * b.dim(access.value, *axis);
        break;
      }
  }
  return elements / b.getTarget().lanes + instructions;
}

void RowGroup::lower(CpuEmitter &b) {
  // A local buffer becomes a part of each thread's scratch, with stride 0 from
  // row to row.
  Index threadBytes = b.index(Index(rowStackBytes).get(b));
  DenseMap<Value, std::pair<Strided, Index>> locals;
  Values allocations = llvm::filter_to_vector(
      written, [&](Value buffer) { return isLocal(buffer); });
  for (Value buffer : allocations) {
    auto type = cast<MemRefType>(buffer.getType());
    Strided layout{b.null(type.getElementType()),
                   {},
                   SmallVector<Index, 3>(type.getRank(), 0)};
    for (int64_t axis = 0; axis < type.getRank(); ++axis)
      layout.sizes.push_back(b.dim(buffer, axis));
    Index elements = b.index(Index(1).get(b));
    for (int64_t axis = type.getRank(); axis-- > depth;)
      layout.strides[axis] =
          std::exchange(elements, elements * layout.sizes[axis]);
    locals.try_emplace(buffer, layout, threadBytes);
    threadBytes =
        threadBytes + roundUp(elements * layout.first.getElementBytes(), 64);
  }

  Operation *first = ops.front();
  Access result = getAccesses(first).back();
  SmallVector<Index> sizes;
  for (unsigned axis = 0; axis < depth; ++axis)
    sizes.push_back(b.dim(result.value, axis));
  Index cost = 0;
  for (Operation *op : ops)
    cost = cost + estimateCost(b, op);
  bool hasRuns = ops.size() == 1 && depth < result.rank();
  Index columns = hasRuns ? b.dim(result.value, depth) : 0;
  if (hasRuns) {
    sizes.push_back(ceilDiv(columns, runColumns));
    cost = cost / max(sizes.back(), 1) + 1;
  }
  Index units = b.index(Index(1).get(b)), perTask = ceilDiv(taskCost, cost);
  for (Index size : sizes)
    units = units * size;
  Value plan;
  if (auto reduction = dyn_cast<ReduceOp>(first); needsPlan(first))
    for (const Access &input : reduction.getAccesses())
      if (auto axis = input.axisOf(reduction.getReducedLoop().value_or(0));
          axis && !plan)
        plan = rt::PlanOp::create(b, b.getType<PlanType>(),
                                  b.dim(input.value, *axis).get(b),
                                  reduction.getTree());

  auto emitUnit = [&](Index unit, Pointer scratch) {
    SmallVector<Index> outer(sizes.size(), unit);
    for (size_t axis = sizes.size(); axis-- > 1;) {
      outer[axis - 1] = outer[axis] / sizes[axis];
      outer[axis] = outer[axis] % sizes[axis];
    }
    auto locate = [&](Value buffer) {
      auto local = locals.find(buffer);
      if (local == locals.end())
        return b.inspect(buffer);
      auto [layout, offset] = local->second;
      layout.first = (scratch + offset).as(layout.first.getElementType());
      return layout;
    };
    RowWork work{ArrayRef(outer).take_front(depth), std::nullopt, locate,
                 scratch.as(b.getF32Type()), plan};
    if (hasRuns)
      work.columns = {outer.back() * runColumns,
                      min((outer.back() + 1) * runColumns, columns)};
    for (Operation *op : ops) {
      b.setLoc(op->getLoc());
      emitRows(b, op, work);
    }
  };
  b.withScratch(b.threadCount() * threadBytes, [&](Pointer scratch) {
    b.parallel(ceilDiv(units, perTask), cost * perTask,
               [&](Index task, Index thread) {
                 b.loop(task * perTask, min((task + 1) * perTask, units), 1,
                        [&](Index unit) {
                          emitUnit(unit, scratch + thread * threadBytes);
                        });
               });
  });

  for (Operation *op : ops)
    op->erase();
  for (Value buffer : allocations)
    if (buffer.use_empty())
      buffer.getDefiningOp()->erase();
}

} // namespace mc2
