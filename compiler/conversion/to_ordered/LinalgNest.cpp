#include "compiler/conversion/to_ordered/LinalgNest.h"

#include "dialects/mc2/ScalarOps.h"

#include "mlir/Dialect/Affine/Utils.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;

namespace mc2 {

Loops renumber(const Loops &loops, const Loops &order) {
  return llvm::map_to_vector(loops, [&](unsigned loop) -> unsigned {
    return llvm::find(order, loop) - order.begin();
  });
}

Loops concat(Loops first, const Loops &second) {
  first.append(second);
  return first;
}

static Value skipWidening(Value value) {
  while (value.getDefiningOp<arith::ExtFOp>() && !value.getType().isF64())
    value = value.getDefiningOp()->getOperand(0);
  return value;
}

bool isCarried(linalg::LinalgOp op, Value value) {
  SetVector<Value> sources;
  sources.insert(value);
  for (size_t next = 0; next < sources.size(); ++next)
    if (Operation *source = sources[next].getDefiningOp();
        source && source->getBlock() == op.getBlock())
      sources.insert_range(source->getOperands());
  return llvm::any_of(op.getRegionOutputArgs(),
                      [&](Value carried) { return sources.contains(carried); });
}

std::optional<Accumulation> matchAccumulation(linalg::LinalgOp op,
                                              unsigned result) {
  Value accumulator = op.getRegionOutputArgs()[result];
  Value next = op.getBlock()->getTerminator()->getOperand(result);
  Operation *step = next.getDefiningOp();
  // A sum in f64 stays the ascending chain that it is written as.
  if (!isa<FloatType>(next.getType()) || next.getType().isF64() ||
      !next.hasOneUse() || !accumulator.hasOneUse() ||
      *accumulator.user_begin() != step)
    return std::nullopt;

  Accumulation found{Combiner::Add, {}};
  if (auto fma = dyn_cast<math::FmaOp>(step)) {
    found.factors = {fma.getA(), fma.getB()};
  } else if (isa<arith::AddFOp, arith::MaximumFOp, arith::MinimumFOp>(step)) {
    found.combiner = isa<arith::AddFOp>(step)       ? Combiner::Add
                     : isa<arith::MaximumFOp>(step) ? Combiner::Max
                                                    : Combiner::Min;
    Value term = step->getOperand(step->getOperand(0) == accumulator ? 1 : 0);
    found.factors = {term};
    if (auto product = skipWidening(term).getDefiningOp<arith::MulFOp>();
        product && isa<arith::AddFOp>(step) &&
        product->getBlock() == op.getBlock())
      found.factors = {product.getLhs(), product.getRhs()};
  } else {
    return std::nullopt;
  }
  for (Value &factor : found.factors) {
    if (isCarried(op, factor))
      return std::nullopt;
    factor = skipWidening(factor);
  }
  return found;
}

bool isZero(Value tensor) {
  while (isa_and_nonnull<tensor::CastOp, tensor::SplatOp, linalg::FillOp>(
      tensor.getDefiningOp()))
    tensor = tensor.getDefiningOp()->getOperand(0);
  // A fill may have been written as a generic op, or ordered already.
  if (Operation *fill = tensor.getDefiningOp();
      isa_and_nonnull<MapOp, linalg::GenericOp>(fill) &&
      fill->getNumResults() == 1) {
    if (auto generic = dyn_cast<linalg::GenericOp>(fill);
        generic ? generic.getNumReductionLoops() != 0
                : !cast<MapOp>(fill).getInits().empty())
      return false;
    tensor = fill->getRegion(0).front().back().getOperand(0);
    while (auto rounding = tensor.getDefiningOp<RoundOp>())
      tensor = rounding.getValue();
  }
  return matchPattern(tensor, m_AnyZeroFloat());
}

//===----------------------------------------------------------------------===//
// Loops
//===----------------------------------------------------------------------===//

/// The loops of `map`. Nothing unless they are distinct, and all else is a 0
/// that indexes a dimension of size 1.
static std::optional<Loops> getPlainLoops(AffineMap map, Type type) {
  auto shaped = dyn_cast<ShapedType>(type);
  Loops loops;
  for (auto [axis, index] : llvm::enumerate(map.getResults())) {
    auto loop = dyn_cast<AffineDimExpr>(index);
    if (loop ? llvm::is_contained(loops, loop.getPosition())
             : index != 0 || shaped.getDimSize(axis) != 1)
      return std::nullopt;
    if (loop)
      loops.push_back(loop.getPosition());
  }
  return loops;
}

LogicalResult LinalgNest::verify(linalg::LinalgOp op) {
  if (!op.hasPureTensorSemantics())
    return op.emitOpError("is on buffers, but a kernel is written on tensors");
  for (Type type : op->getOperandTypes())
    if (!isElementType(getElementTypeOrSelf(type)))
      return op.emitOpError() << "works on " << type
                              << ", but kernels compute in f64, f32, bf16, f16 "
                                 "and signless integers "
                                 "of up to 64 bits";
  for (OpOperand &init : op.getDpsInitsMutable())
    if (AffineMap map = op.getMatchingIndexingMap(&init);
        !getPlainLoops(map, init.get().getType()))
      return op.emitOpError()
             << "writes a result through " << AffineMapAttr::get(map)
             << ", but each dimension must be a loop of its own";
  return success();
}

LinalgNest::LinalgNest(TensorBuilder &b, linalg::LinalgOp op, bool &hasFailed)
    : b(b), op(op), hasFailed(hasFailed) {}

Loops LinalgNest::getResultLoops(unsigned result) {
  OpOperand *init = op.getDpsInitOperand(result);
  return getPlainLoops(op.getMatchingIndexingMap(init), init->get().getType())
      .value_or(Loops());
}

Loops LinalgNest::getOtherLoops(const Loops &taken) {
  return llvm::filter_to_vector(
      loopRange(0, op.getNumLoops()),
      [&](unsigned loop) { return !llvm::is_contained(taken, loop); });
}

Sizes LinalgNest::getSizes(const Loops &loops) {
  return llvm::map_to_vector(loops, [&](unsigned loop) {
    // From a result if it can be: the ordered op will not have that operand,
    // but must still be tied to its sizes. The verifier has seen to a holder.
    for (OpOperand &operand : llvm::reverse(op->getOpOperands()))
      if (auto axis = op.getMatchingIndexingMap(&operand).getResultPosition(
              b.getAffineDimExpr(loop)))
        return tensor::getMixedSize(b, b.getLoc(), operand.get(), *axis);
    return OpFoldResult();
  });
}

void LinalgNest::tieSizes(const Loops &loops) {
  for (unsigned loop : loops) {
    std::optional<Index> first;
    for (OpOperand &operand : op->getOpOperands())
      if (auto axis = op.getMatchingIndexingMap(&operand).getResultPosition(
              b.getAffineDimExpr(loop))) {
        Index size = b.index(tensor::DimOp::create(b, operand.get(), *axis));
        if (first)
          b.require(size == *first, "a loop has the sizes %d and %d",
                    {*first, size});
        first = size;
      }
  }
}

LinalgNest::Needs LinalgNest::findNeeds(ValueRange values) {
  Needs needs{{}, llvm::SmallBitVector(op.getNumLoops())};
  SetVector<Value> sources(values.begin(), values.end());
  for (size_t next = 0; next < sources.size(); ++next) {
    Value source = sources[next];
    if (source.getParentBlock() != op.getBlock())
      continue;
    if (auto argument = dyn_cast<BlockArgument>(source)) {
      needs.arguments.insert(argument);
      AffineMap map =
          op.getMatchingIndexingMap(op.getMatchingOpOperand(argument));
      needs.loops |= ~getUnusedDimsBitVector(map);
    } else if (auto index = source.getDefiningOp<linalg::IndexOp>()) {
      needs.loops.set(index.getDim());
    } else {
      sources.insert_range(source.getDefiningOp()->getOperands());
    }
  }
  return needs;
}

Loops LinalgNest::filterUsed(const Loops &loops, Value value) {
  llvm::SmallBitVector used = findNeeds(value).loops;
  return llvm::filter_to_vector(loops,
                                [&](unsigned loop) { return used[loop]; });
}

//===----------------------------------------------------------------------===//
// Operands
//===----------------------------------------------------------------------===//

std::optional<LinalgNest::Indexed>
LinalgNest::getIndexed(BlockArgument argument) {
  OpOperand *operand = op.getMatchingOpOperand(argument);
  AffineMap map = op.getMatchingIndexingMap(operand);
  Value tensor = operand->get();
  std::optional<Loops> loops = getPlainLoops(map, tensor.getType());
  if (!loops || !isa<TensorType>(tensor.getType()))
    return std::nullopt;
  for (int64_t axis = map.getNumResults(); axis--;)
    if (!isa<AffineDimExpr>(map.getResult(axis)))
      tensor = b.split(tensor, axis, {});
  return Indexed{tensor, *loops};
}

std::optional<LinalgNest::Indexed> LinalgNest::findOperand(Value value) {
  auto argument = dyn_cast<BlockArgument>(skipWidening(value));
  if (!argument || argument.getOwner() != op.getBlock())
    return std::nullopt;
  return getIndexed(argument);
}

Value LinalgNest::getInit(unsigned result) {
  std::optional<Indexed> init = getIndexed(op.getRegionOutputArgs()[result]);
  return init ? init->tensor : nullptr;
}

Value LinalgNest::restoreShape(Value tensor, unsigned result) {
  AffineMap map = op.getMatchingIndexingMap(op.getDpsInitOperand(result));
  for (auto [axis, index] : llvm::enumerate(map.getResults()))
    if (!isa<AffineDimExpr>(index))
      tensor = b.merge(tensor, static_cast<int64_t>(axis), 0);
  return tensor;
}

/// Whether the argument's operand can be an input of an ordered op.
static bool isPlain(linalg::LinalgOp op, BlockArgument argument) {
  OpOperand *operand = op.getMatchingOpOperand(argument);
  Type type = operand->get().getType();
  return isa<TensorType>(type) &&
         getPlainLoops(op.getMatchingIndexingMap(operand), type);
}

void LinalgNest::tieWindows() {
  llvm::SmallSetVector<unsigned, 4> loops;
  for (OpOperand *input : op.getDpsInputOperands())
    if (!isPlain(op, op.getMatchingBlockArgument(input)))
      for (AffineExpr index : op.getMatchingIndexingMap(input).getResults())
        if (auto loop = dyn_cast<AffineDimExpr>(index))
          loops.insert(loop.getPosition());
  tieSizes(Loops(loops.begin(), loops.end()));
}

SmallVector<Access> LinalgNest::getAccesses(ArrayRef<BlockArgument> arguments,
                                            const Loops &loops) {
  SmallVector<Access> accesses;
  for (BlockArgument argument : arguments)
    if (std::optional<Indexed> operand = getIndexed(argument))
      accesses.push_back(b.access(operand->tensor, std::ssize(loops),
                                  renumber(operand->loops, loops)));
  return accesses;
}

void LinalgNest::bind(Pinner &pinner, ArrayRef<BlockArgument> arguments,
                      ValueRange elements, const Loops &loops) {
  pinner.position = [this, loops](unsigned loop) -> Value {
    return IndexOp::create(b, renumber({loop}, loops).front());
  };
  auto element = elements.begin();
  for (BlockArgument argument : arguments) {
    OpOperand *operand = op.getMatchingOpOperand(argument);
    if (isPlain(op, argument)) {
      pinner.bind(argument, *element++);
    } else if (!isa<TensorType>(operand->get().getType())) {
      pinner.bind(argument, pinner.pin(operand->get()));
    } else {
      // A window or a diagonal is looked up.
      AffineMap map = op.getMatchingIndexingMap(operand);
      Values positions(map.getNumDims()), indices;
      for (unsigned loop : loops)
        if (map.isFunctionOfDim(loop))
          positions[loop] = pinner.position(loop);
      for (AffineExpr index : map.getResults())
        indices.push_back(
            affine::expandAffineExpr(b, b.getLoc(), index, positions, {}));
      pinner.bind(argument,
                  tensor::ExtractOp::create(b, operand->get(), indices));
    }
  }
}

Value LinalgNest::materialize(Value value, const Loops &loops) {
  Needs needs = findNeeds(value);
  ArrayRef<BlockArgument> arguments = needs.arguments.getArrayRef();
  SmallVector<Access> inputs = getAccesses(arguments, loops);
  return b.map(inputs, getSizes(loops), value.getType(),
               [&](ValueRange elements) {
                 Pinner pinner(b, hasFailed);
                 bind(pinner, arguments, elements, loops);
                 return pinner.finish(pinner.pin(value));
               });
}

Values LinalgNest::fold(ArrayRef<unsigned> results) {
  Loops kept = getResultLoops(results.front());
  Loops reduced = getOtherLoops(kept), loops = concat(kept, reduced);
  Values next, carried, inits, outs;
  for (unsigned result : results) {
    next.push_back(op.getBlock()->getTerminator()->getOperand(result));
    outs.push_back(b.empty(getSizes(kept), next.back().getType()));
    if (reduced.empty())
      continue;
    carried.push_back(op.getRegionOutputArgs()[result]);
    inits.push_back(getInit(result));
  }
  Needs needs = findNeeds(next);
  needs.arguments.remove_if(
      [&](Value argument) { return llvm::is_contained(carried, argument); });
  ArrayRef<BlockArgument> arguments = needs.arguments.getArrayRef();
  SmallVector<Access> accesses = getAccesses(arguments, loops);
  // A loop that only lookups use still needs an operand to give its size.
  for (unsigned loop = kept.size(); loop < loops.size(); ++loop)
    if (llvm::none_of(accesses, [&](Access each) { return each.axisOf(loop); }))
      accesses.push_back(
          b.access(b.empty(getSizes({loops[loop]}), b.getI8Type()),
                   std::ssize(loops), {loop}));

  Values inputs;
  SmallVector<AffineMap> maps;
  SmallVector<Type> types;
  for (auto [value, map] : accesses) {
    inputs.push_back(value);
    maps.push_back(map);
    types.push_back(getElementTypeOrSelf(value));
  }
  llvm::append_range(types, ValueRange(carried).getTypes());
  auto map = MapOp::create(b, ValueRange(outs).getTypes(), inputs, inits, outs,
                           b.getAffineMapArrayAttr(maps));
  b.fill(map.getRegion(), types, [&](ValueRange elements) {
    Pinner pinner(b, hasFailed);
    bind(pinner, arguments, elements, loops);
    for (auto [source, element] :
         llvm::zip_equal(carried, elements.take_back(carried.size())))
      pinner.bind(source, element);
    YieldOp::create(b, llvm::map_to_vector(next, [&](Value value) {
                      return pinner.finish(pinner.pin(value));
                    }));
  });
  return map.getResults();
}

} // namespace mc2
