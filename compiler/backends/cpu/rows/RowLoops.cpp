#include "compiler/backends/cpu/rows/RowLoops.h"

#include "abi/kernel_abi.h"
#include "compiler/backends/common/PlanReader.h"
#include "compiler/backends/common/Regions.h"
#include "compiler/transforms/KernelSignature.h"
#include "dialects/mc2/AttributeNames.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;

namespace mc2::cpu {

static_assert(MC2_MAX_LEVELS * RowAttr::lanes * sizeof(float) <= rowStackBytes);

/// Whether vector lanes run along the last dimension of the result. In the row
/// order, they run along the terms.
static bool hasLanesAcrossResult(Operation *op) {
  auto reduction = dyn_cast<ReduceOp>(op);
  return !reduction || reduction.getTree();
}

/// Whether a result of `op` may be the memory of one of its inputs.
static bool mayOverwrite(Operation *op) {
  auto kernel =
      op->getParentOfType<func::FuncOp>()->getAttrOfType<DictionaryAttr>(
          attr::kernel);
  return isa<MapOp>(op) && kernel && worksInPlace(kernel);
}

namespace {

class RowLoops {
public:
  RowLoops(CpuEmitter &b, Operation *op, const RowWork &work);
  /// The loops from the result's `axis` on.
  void emit(unsigned axis);

private:
  using Lines = SmallVector<Line>;

  Line lineOf(size_t operand);
  Lines linesOf(size_t first, size_t count);
  Values load(ArrayRef<Line> lines, int64_t lanes);
  /// Applies `region` to the elements of `lines`, between further arguments.
  Values apply(Region &region, ValueRange before, ArrayRef<Line> lines,
               ValueRange after, int64_t lanes);
  int64_t getWidth(Region &body);
  void forEachVector(function_ref<void(int64_t)> body);
  Index position() { return vectorLoop ? positions[*vectorLoop] : 0; }

  void emitMap(MapOp map);
  Values carry(MapOp map, unsigned loop, const Values &carried, int64_t lanes);
  void emitTree(ReduceOp reduction, unsigned reduced);
  Lanes sumRow(ReduceOp reduction, unsigned reduced);
  /// Combines `sum` with so many vectors of the stack, down to `level`, and
  /// leaves it there.
  void merge(ReduceOp reduction, Value sum, Index level, Index merges);
  void finish(ReduceOp reduction, Value sum);

  CpuEmitter &b;
  Operation *op;
  const RowWork &work;
  SmallVector<Access> accesses;
  SmallVector<Strided> operands;
  SmallVector<Index> sizes, positions;
  std::optional<unsigned> vectorLoop;
};

} // namespace

RowLoops::RowLoops(CpuEmitter &b, Operation *op, const RowWork &work)
    : b(b), op(op), work(work), accesses(getAccesses(op)),
      sizes(accesses.back().map.getNumDims(), 0), positions(sizes) {
  for (const Access &access : accesses) {
    operands.push_back(work.locate(access.value));
    for (auto [axis, size] : llvm::enumerate(operands.back().sizes))
      sizes[access.map.getDimPosition(axis)] = size;
  }
  for (auto [axis, index] : llvm::enumerate(work.outer))
    positions[accesses.back().map.getDimPosition(axis)] = index;
}

Line RowLoops::lineOf(size_t operand) {
  const Access &access = accesses[operand];
  const Strided &memory = operands[operand];
  Pointer first = memory.first;
  for (unsigned axis = 0; axis < access.rank(); ++axis)
    if (unsigned loop = access.map.getDimPosition(axis); loop != vectorLoop)
      first = first + b.index(positions[loop].get(b)) * memory.strides[axis];
  std::optional<unsigned> axis =
      vectorLoop ? access.axisOf(*vectorLoop) : std::nullopt;
  if (!axis)
    return vectorLoop ? Line::uniform(first) : Line::contiguous(first);
  if (cast<MemRefType>(access.value.getType())
          .getStridesAndOffset()
          .first[*axis] == 1)
    return Line::contiguous(first);
  return Line::strided(first, memory.strides[*axis]);
}

RowLoops::Lines RowLoops::linesOf(size_t first, size_t count) {
  return llvm::map_to_vector(llvm::seq(first, first + count),
                             [&](size_t operand) { return lineOf(operand); });
}

Values RowLoops::load(ArrayRef<Line> lines, int64_t lanes) {
  return llvm::map_to_vector(
      lines, [&](const Line &line) { return line.load(b, position(), lanes); });
}

Values RowLoops::apply(Region &region, ValueRange before, ArrayRef<Line> lines,
                       ValueRange after, int64_t lanes) {
  Values arguments = before;
  arguments.append(load(lines, lanes));
  llvm::append_range(arguments, after);
  SmallVector<bool> isUniform(before.size(), false);
  for (const Line &line : lines)
    isUniform.push_back(line.isUniform());
  return applyRegion(b, region, arguments,
                     {lanes, positions, vectorLoop, isUniform});
}

/// A routine is one long chain, of which the CPU overlaps too few by itself.
int64_t RowLoops::getWidth(Region &body) {
  return b.lanes * (body.getOps<MathOp>().empty() ? 1 : 2);
}

void RowLoops::forEachVector(function_ref<void(int64_t)> body) {
  if (!vectorLoop)
    return body(1);
  unsigned loop = *vectorLoop;
  auto [begin, end] = work.columns.value_or(std::pair(Index(0), sizes[loop]));
  // The last vector moves back to end with the row, unless computing an element
  // twice would update it twice.
  int64_t lanes = getWidth(op->getRegion(0));
  Index last = end - lanes;
  Index covered = mayOverwrite(op) ? end - (end - begin) % lanes
                                   : b.select(begin <= last, end, begin);
  b.loop(begin, covered, lanes, [&](Index first) {
    positions[loop] = min(first, last);
    body(lanes);
  });
  b.loop(covered, end, 1, [&](Index each) {
    positions[loop] = each;
    body(1);
  });
}

//===----------------------------------------------------------------------===//
// Maps
//===----------------------------------------------------------------------===//

Values RowLoops::carry(MapOp map, unsigned loop, const Values &carried,
                       int64_t lanes) {
  if (loop == sizes.size())
    return apply(map.getRegion(), {}, linesOf(0, map.getInputs().size()),
                 carried, lanes);
  return b.fold(0, sizes[loop], 1, carried,
                [&](Index step, const Values &earlier) {
                  positions[loop] = step;
                  return carry(map, loop + 1, earlier, lanes);
                });
}

void RowLoops::emitMap(MapOp map) {
  size_t inputs = map.getInputs().size(), inits = map.getInits().size();
  Lines sources = inits != 0 ? linesOf(inputs, inits) : linesOf(0, inputs);
  Lines outs = linesOf(inputs + inits, map.getOuts().size());
  forEachVector([&](int64_t lanes) {
    Values results =
        inits != 0
            ? carry(map, map.getResultLoops(), load(sources, lanes), lanes)
            : apply(map.getRegion(), {}, sources, {}, lanes);
    for (auto [out, result] : llvm::zip_equal(outs, results))
      out.store(b, position(), result);
  });
}

//===----------------------------------------------------------------------===//
// Reductions
//===----------------------------------------------------------------------===//

void RowLoops::merge(ReduceOp reduction, Value sum, Index level, Index merges) {
  int64_t lanes = Lanes(b, sum).size();
  Values merged =
      b.fold(0, merges, 1, sum, [&](Index done, const Values &right) {
        Value left =
            (work.stack + (level + merges - 1 - done) * lanes).load(lanes);
        return Values{
            applyRegion(b, reduction.getCombine(), {left, right.front()})};
      });
  (work.stack + level * lanes).store(merged.front());
}

void RowLoops::finish(ReduceOp reduction, Value sum) {
  Lines extras =
      linesOf(reduction.getInputs().size(), reduction.getExtras().size());
  Value result =
      apply(reduction.getFinish(), sum, extras, {}, Lanes(b, sum).size())
          .front();
  lineOf(accesses.size() - 1).store(b, position(), result);
}

void RowLoops::emitTree(ReduceOp reduction, unsigned reduced) {
  PlanReader plan(b, work.plan);
  forEachVector([&](int64_t lanes) {
    b.loop(plan.steps(), [&](Index number) {
      Step step = plan[number];
      Value continued =
          (work.stack + (step.level + step.merges) * lanes).load(lanes);
      Value start =
          arith::SelectOp::create(b, step.start == MC2_START_STACK, continued,
                                  b.splat(lanes, reduction.getInitAttr()));
      Values sum =
          b.fold(step.begin, step.end, 1, start,
                 [&](Index term, const Values &earlier) {
                   positions[reduced] = term;
                   return apply(reduction.getStep(), {},
                                linesOf(0, reduction.getInputs().size()),
                                earlier, lanes);
                 });
      merge(reduction, sum.front(), step.level, step.merges);
    });
    finish(reduction, work.stack.load(lanes));
  });
}

Lanes RowLoops::sumRow(ReduceOp reduction, unsigned reduced) {
  constexpr int64_t allLanes = RowAttr::lanes;
  llvm::SaveAndRestore alongTerms(vectorLoop, std::optional(reduced));
  Lines lines = linesOf(0, reduction.getInputs().size());
  auto step = [&](Index term, Value sum) {
    positions[reduced] = term;
    return apply(reduction.getStep(), {}, lines, sum, Lanes(b, sum).size());
  };
  // The lanes of a short step stay in registers. A long one would only grow.
  bool isShort = reduction.getStep().getOps<MathOp>().empty();

  Index terms = sizes[reduced], blocks = max(ceilDiv(terms, RowAttr::block), 1);
  b.fold(0, blocks, 1, Index(0).get(b), [&](Index block, const Values &depth) {
    Index level = b.index(depth.front()), begin = block * RowAttr::block;
    Index end = min(begin + RowAttr::block, terms);
    Index whole = isShort ? end - end % allLanes : begin;
    Values start{b.splat(allLanes, reduction.getInitAttr())};
    if (isShort)
      start = b.fold(begin, whole, allLanes, start,
                     [&](Index term, const Values &sum) {
                       return step(term, sum.front());
                     });
    Pointer sums = work.stack + level * allLanes;
    sums.store(start.front());
    for (int64_t lanes : {getWidth(reduction.getStep()), int64_t{1}}) {
      Index first = std::exchange(whole, end - end % lanes);
      b.loop(first, whole, lanes, [&](Index term) {
        Pointer own = sums + term % allLanes;
        own.store(step(term, own.load(lanes)).front());
      });
    }
    // Like the carries of a counter, and at the end all that is left.
    Index carries =
        b.index(math::CountTrailingZerosOp::create(b, (block + 1).get(b)));
    Index merges = b.select(block + 1 == blocks, level, carries);
    merge(reduction, sums.load(allLanes), level - merges, merges);
    return Values{(level - merges + 1).get(b)};
  });
  return Lanes(b, work.stack.load(allLanes))
      .collapse([&](Lanes low, Lanes high) {
        return Lanes(
            b, applyRegion(b, reduction.getCombine(), {low.get(), high.get()}));
      });
}

void RowLoops::emit(unsigned axis) {
  const Access &result = accesses.back();
  if (axis < result.rank()) {
    unsigned loop = result.map.getDimPosition(axis);
    if (axis + 1 < result.rank() || !hasLanesAcrossResult(op))
      return b.loop(sizes[loop], [&](Index index) {
        positions[loop] = index;
        emit(axis + 1);
      });
    vectorLoop = loop;
  }
  auto reduction = dyn_cast<ReduceOp>(op);
  if (!reduction)
    return emitMap(cast<MapOp>(op));
  unsigned reduced = reduction.getReducedLoop().value_or(0);
  if (reduction.getTree())
    emitTree(reduction, reduced);
  else
    finish(reduction, sumRow(reduction, reduced).get());
}

void emitRowLoops(CpuEmitter &b, Operation *op, const RowWork &work) {
  RowLoops(b, op, work).emit(work.outer.size());
}

} // namespace mc2::cpu
