#include "compiler/backends/common/Regions.h"
#include "compiler/backends/common/RowBuffers.h"
#include "compiler/backends/common/RowWalks.h"
#include "compiler/backends/reference/Kernels.h"

#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;

namespace mc2::reference {

namespace {

/// The loops of one map or reduction, within one row.
class RowLoops {
public:
  RowLoops(KernelEmitter &b, Operation *op, const RowBuffers &buffers,
           Pointer scratch, Value plan);
  /// `outer` is the position in the result's first dimensions.
  void emit(SmallVector<Index> outer);

private:
  Line elementOf(size_t operand);
  /// Applies `region` to the elements of some operands, between further values.
  Values apply(Region &region, ValueRange before, size_t first, size_t count,
               ValueRange after);
  Values carry(MapOp map, unsigned loop, const Values &carried);
  void emitElement(MapOp map);
  void emitElement(ReduceOp reduction);
  Value sumInRowOrder(Index terms, const Sum &sum);

  KernelEmitter &b;
  Operation *op;
  Pointer scratch;
  Value plan;
  SmallVector<Access> accesses;
  SmallVector<Strided> operands;
  SmallVector<Index> sizes, positions;
};

} // namespace

RowLoops::RowLoops(KernelEmitter &b, Operation *op, const RowBuffers &buffers,
                   Pointer scratch, Value plan)
    : b(b), op(op), scratch(scratch), plan(plan), accesses(getAccesses(op)),
      sizes(accesses.back().map.getNumDims(), 0), positions(sizes) {
  for (const Access &access : accesses) {
    operands.push_back(buffers.locate(access.value, scratch));
    for (unsigned axis = 0; axis < access.rank(); ++axis)
      sizes[access.map.getDimPosition(axis)] = operands.back().sizes[axis];
  }
}

Line RowLoops::elementOf(size_t operand) {
  SmallVector<Index> indices;
  for (unsigned axis = 0; axis < accesses[operand].rank(); ++axis)
    indices.push_back(positions[accesses[operand].map.getDimPosition(axis)]);
  return Line::contiguous(operands[operand].at(indices));
}

Values RowLoops::apply(Region &region, ValueRange before, size_t first,
                       size_t count, ValueRange after) {
  Values arguments = before;
  for (size_t operand = first; operand < first + count; ++operand)
    arguments.push_back(elementOf(operand).load(b, 0, 1));
  llvm::append_range(arguments, after);
  return applyRegion(b, region, arguments,
                     {.lanes = 1, .positions = positions});
}

Values RowLoops::carry(MapOp map, unsigned loop, const Values &carried) {
  if (loop == sizes.size())
    return apply(map.getRegion(), {}, 0, map.getInputs().size(), carried);
  return b.fold(0, sizes[loop], 1, carried,
                [&](Index position, const Values &earlier) {
                  positions[loop] = position;
                  return carry(map, loop + 1, earlier);
                });
}

void RowLoops::emitElement(MapOp map) {
  size_t operand = map.getInputs().size();
  Values inits(map.getInits().size());
  for (Value &init : inits)
    init = elementOf(operand++).load(b, 0, 1);
  for (Value result : carry(map, map.getResultLoops(), inits))
    elementOf(operand++).store(b, 0, result);
}

/// See `#mc2.row`. Each level of the stack has a sum for each lane.
Value RowLoops::sumInRowOrder(Index terms, const Sum &sum) {
  constexpr int64_t lanes = RowAttr::lanes;
  Pointer stack = scratch.as(b.getF32Type());
  // Combines each of `count` sums with the one that is `count` further on.
  auto merge = [&](Pointer left, Index count) {
    b.loop(count, [&](Index lane) {
      (left + lane)
          .store(sum.combine((left + lane).load(1),
                             (left + lane + count).load(1)));
    });
  };
  Index blocks = max(ceilDiv(terms, RowAttr::block), 1);
  b.foldIndex(blocks, 0, [&](Index block, Index level) {
    Pointer top = stack + level * lanes;
    b.loop(lanes,
           [&](Index lane) { (top + lane).store(b.splat(1, sum.init)); });
    b.loop(block * RowAttr::block, min((block + 1) * RowAttr::block, terms), 1,
           [&](Index term) {
             Pointer own = top + term % lanes;
             own.store(sum.step(term, own.load(1)));
           });
    // Blocks merge like the carries of a counter, and after the last all do.
    Index carries =
        b.index(math::CountTrailingZerosOp::create(b, (block + 1).get(b)));
    Index merges = b.select(block + 1 == blocks, level, carries);
    b.loop(merges, [&](Index done) {
      merge(stack + (level - 1 - done) * lanes, lanes);
    });
    return level - merges + 1;
  });
  for (int64_t half = lanes / 2; half > 0; half /= 2)
    merge(stack, half);
  return stack.load(1);
}

void RowLoops::emitElement(ReduceOp reduction) {
  unsigned reduced = reduction.getReducedLoop().value_or(0);
  size_t inputs = reduction.getInputs().size();
  auto step = [&](Index term, Value sum) {
    positions[reduced] = term;
    return apply(reduction.getStep(), {}, 0, inputs, sum)[0];
  };
  auto combine = [&](Value left, Value right) {
    return applyRegion(b, reduction.getCombine(), {left, right});
  };
  Sum sum{plan, reduction.getInit(), step, combine};
  Value total =
      plan ? runPlan(b, sum, scratch) : sumInRowOrder(sizes[reduced], sum);
  Values result = apply(reduction.getFinish(), total, inputs,
                        reduction.getExtras().size(), {});
  elementOf(accesses.size() - 1).store(b, 0, result[0]);
}

void RowLoops::emit(SmallVector<Index> outer) {
  const Access &result = accesses.back();
  if (outer.size() < result.rank())
    return b.loop(operands.back().sizes[outer.size()], [&](Index position) {
      outer.push_back(position);
      emit(outer);
    });
  for (auto [axis, position] : llvm::enumerate(outer))
    positions[result.map.getDimPosition(axis)] = position;
  if (auto map = dyn_cast<MapOp>(op))
    return emitElement(map);
  emitElement(cast<ReduceOp>(op));
}

void emit(KernelEmitter &b, kernel::RowsOp op) {
  RowBuffers buffers(b, op, planStackBytes * RowAttr::lanes);
  SmallVector<Access> accesses = getAccesses(&op.getBody()->front());
  SmallVector<Index> sizes;
  Index rows = b.index(Index(1).get(b)), elements = rows;
  for (unsigned axis = 0; axis < op.getDepth(); ++axis) {
    sizes.push_back(buffers.sizeOf(accesses.back().value, axis));
    rows = rows * sizes.back();
  }
  for (unsigned axis = 0; axis < accesses.front().rank(); ++axis)
    elements = elements * buffers.sizeOf(accesses.front().value, axis);

  forEachTask(
      b, rows, elements / max(rows, 1) + 1, buffers.getScratchBytes(),
      [&](Index row, Pointer scratch) {
        SmallVector<Index> outer = delinearize(row, sizes);
        auto locate = [&](Value buffer) {
          return buffers.locate(buffer, scratch);
        };
        for (Operation &inner : *op.getBody())
          if (inner.hasTrait<WalksRows>())
            emitRowWalk(b, &inner, outer, locate);
          else
            RowLoops(b, &inner, buffers, scratch, op.getPlan()).emit(outer);
      });
}

} // namespace mc2::reference
