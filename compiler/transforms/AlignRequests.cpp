#include "compiler/Passes.h"
#include "compiler/analysis/ControlFlow.h"
#include "compiler/analysis/Roles.h"
#include "compiler/builder/TensorBuilder.h"
#include "compiler/conversion/to_ordered/Ordering.h"
#include "dialects/mc2/AttributeNames.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;

namespace mc2 {

#define GEN_PASS_DEF_ALIGNREQUESTSPASS
#include "compiler/Passes.h.inc"

/// Returns the ops of `body` that `value` needs, and its arguments.
static SetVector<Value> findSources(Value value, Block *body) {
  SetVector<Value> sources;
  sources.insert(value);
  for (size_t next = 0; next < sources.size(); ++next)
    if (Operation *op = sources[next].getDefiningOp();
        op && op->getBlock() == body)
      sources.insert_range(op->getOperands());
  sources.remove_if(
      [&](Value source) { return source.getParentBlock() != body; });
  return sources;
}

static bool isElement(Value value) {
  return isa<BlockArgument>(value) || value.getDefiningOp<tensor::ExtractOp>();
}

/// Returns `size`, if `index` is `size == 1 ? 0 : i` and all elements of the
/// map have the same `size`.
static Value findBroadcastSize(Value index) {
  auto choice = index.getDefiningOp<arith::SelectOp>();
  auto test =
      choice ? choice.getCondition().getDefiningOp<arith::CmpIOp>() : nullptr;
  if (!test || test.getPredicate() != arith::CmpIPredicate::eq ||
      !isOneInteger(test.getRhs()) || !isZeroInteger(choice.getTrueValue()) ||
      !choice.getFalseValue().getDefiningOp<IndexOp>())
    return nullptr;
  bool isUniform = llvm::all_of(
      findSources(test.getLhs(), test->getBlock()), [](Value source) {
        return isa_and_nonnull<arith::ConstantOp, arith::MulIOp, arith::AddIOp,
                               arith::IndexCastOp>(source.getDefiningOp());
      });
  return isUniform ? test.getLhs() : nullptr;
}

static bool isGather(tensor::ExtractOp lookup) {
  return llvm::any_of(lookup.getIndices(), [&](Value index) {
    return llvm::any_of(findSources(index, lookup->getBlock()), isElement);
  });
}

static Index computeOutside(Emitter &b, Value size, Block *body) {
  SetVector<Value> sources = findSources(size, body);
  IRMapping copies;
  for (Operation &op : body->without_terminator())
    if (sources.contains(op.getResult(0)))
      b.clone(op, copies);
  size = copies.lookupOrDefault(size);
  return b.index(size.getType().isIndex()
                     ? size
                     : arith::IndexCastOp::create(b, b.getIndexType(), size));
}

static Axis findAxis(MapOp map, unsigned loop) {
  for (const Access &access : llvm::reverse(map.getAccesses()))
    if (std::optional<unsigned> axis = access.axisOf(loop))
      return {access.value, *axis};
  llvm_unreachable("an operand gives the size of each loop");
}

static Value skipIndexCast(Value value) {
  auto cast = value.getDefiningOp<arith::IndexCastOp>();
  return cast && (cast.getType().isInteger(64) ||
                  cast.getIn().getType().isInteger(64))
             ? cast.getIn()
             : value;
}

/// Whether each element of `tensor` is its own index along `axis`.
static bool isRange(Value tensor, int64_t axis) {
  // With static shapes, the exporter has computed it already.
  if (DenseI64ResourceElementsAttr table;
      matchPattern(tensor, m_Constant(&table))) {
    ArrayRef<int64_t> shape = table.getType().getShape();
    int64_t run = llvm::product_of(shape.drop_front(axis + 1)), place = 0;
    std::optional<ArrayRef<int64_t>> elements = table.tryGetAsArrayRef();
    return elements && llvm::all_of(*elements, [&](int64_t element) {
             return element == place++ / run % shape[axis];
           });
  }
  if (rankOf(tensor) != 1)
    return false;
  while (isa_and_nonnull<tensor::CastOp, tensor::CollapseShapeOp,
                         tensor::ExpandShapeOp>(tensor.getDefiningOp()))
    tensor = tensor.getDefiningOp()->getOperand(0);
  auto map = tensor.getDefiningOp<MapOp>();
  return map && map.getLoops() == 1 && map.getNumResults() == 1 &&
         rankOf(tensor) == 1 &&
         skipIndexCast(map.getBody()->back().getOperand(0))
             .getDefiningOp<IndexOp>();
}

static std::optional<int64_t> findRangeAxis(Value tensor) {
  for (int64_t axis = 0; axis < rankOf(tensor); ++axis)
    if (isRange(tensor, axis))
      return axis;
  return std::nullopt;
}

/// `x[torch.arange(len(x)), i]` takes each request's own row. Has the lookup
/// use the position in the loop, which the proof can follow.
static void replaceRangeByPosition(MapOp map, OpOperand &index) {
  Value element = skipIndexCast(index.get());
  // PyTorch counts negative indices from the end, and a range has none.
  if (auto wrap = element.getDefiningOp<arith::SelectOp>())
    if (auto test = wrap.getCondition().getDefiningOp<arith::CmpIOp>();
        test && test.getPredicate() == arith::CmpIPredicate::slt &&
        test.getLhs() == wrap.getFalseValue() && isZeroInteger(test.getRhs()))
      element = wrap.getFalseValue();
  auto argument = dyn_cast<BlockArgument>(element);
  if (!argument || argument.getOwner() != map.getBody() ||
      argument.getArgNumber() >= map.getInputs().size())
    return;
  Access range = map.getAccesses()[argument.getArgNumber()];
  std::optional<int64_t> axis = findRangeAxis(range.value);
  if (std::optional<unsigned> loop =
          axis ? range.loopOf(*axis) : std::nullopt) {
    Emitter b(index.getOwner());
    index.set(IndexOp::create(b, *loop));
  }
}

/// What the body no longer reads gives only its sizes.
static void eraseUnusedParts(MapOp map) {
  for (Operation &op :
       llvm::make_early_inc_range(llvm::reverse(*map.getBody())))
    if (isOpTriviallyDead(&op))
      op.erase();
  for (auto [input, element] :
       llvm::zip(map.getInputsMutable(), map.getBody()->getArguments()))
    if (element.use_empty() && findRangeAxis(input.get())) {
      TensorBuilder b(map);
      input.set(b.empty(b.sizesOf(input.get()), element.getType()));
    }
}

/// Returns whether it has added a check.
static bool align(MapOp map, OpOperand &index, bool gathers,
                  const SizeAnalysis &sizes, const Roles &roles) {
  auto lookup = cast<tensor::ExtractOp>(index.getOwner());
  Value size = findBroadcastSize(index.get());
  auto position =
      (size ? index.get().getDefiningOp()->getOperand(2) : index.get())
          .getDefiningOp<IndexOp>();
  if (!position)
    return false;
  Axis own{lookup.getTensor(), index.getOperandNumber() - 1};
  Axis loop = findAxis(map, position.getLoop());
  unsigned ownClass = sizes.dimensionOf(own.value, own.position);
  unsigned loopClass = sizes.dimensionOf(loop.value, loop.position);
  Role ownRole = roles.ofDimension(ownClass),
       loopRole = roles.ofDimension(loopClass);
  if (size ? !ownRole.isTokens() && !loopRole.isTokens()
           : ownClass == loopClass || (!ownRole.batch && !loopRole.batch) ||
                 !gathers)
    return false;
  if (std::optional<int64_t> fixed = sizes.getDimensions()[ownClass].size;
      fixed && fixed != sizes.getDimensions()[loopClass].size)
    return false;

  Emitter b(map);
  // Folding a static size to a constant would lose its class.
  auto sizeOf = [&](Axis axis) {
    return b.index(tensor::DimOp::create(b, axis.value, axis.position));
  };
  Index requests = sizeOf(loop);
  auto requireSame = [&](Index other) {
    b.require(other == requests,
              "a tensor has %d requests, but the batch has %d",
              {other, requests});
  };
  requireSame(sizeOf(own));
  if (size)
    requireSame(computeOutside(b, size, map.getBody()));
  index.set(position);
  return true;
}

static void replaceByInput(MapOp map, tensor::ExtractOp lookup,
                           const SizeAnalysis &sizes) {
  Loops loops;
  for (auto [axis, index] : llvm::enumerate(lookup.getIndices())) {
    auto position = index.getDefiningOp<IndexOp>();
    if (!position || position->hasAttr(attr::meant) ||
        llvm::is_contained(loops, position.getLoop()) ||
        sizes.dimensionOfLoop(map, position.getLoop()) !=
            sizes.dimensionOf(lookup.getTensor(), static_cast<int64_t>(axis)))
      return;
    loops.push_back(position.getLoop());
  }
  if (loops.empty())
    return;
  auto maps = llvm::to_vector(map.getMaps().getAsValueRange<AffineMapAttr>());
  maps.push_back(AffineMap::getMultiDimMapWithTargets(map.getLoops(), loops,
                                                      map.getContext()));
  map.setMapsAttr(Builder(map).getAffineMapArrayAttr(maps));
  lookup.replaceAllUsesWith(map.getBody()->insertArgument(
      map.getInputs().size(), lookup.getType(), lookup.getLoc()));
  map.getInputsMutable().append(lookup.getTensor());
}

namespace {

struct AlignRequests : impl::AlignRequestsPassBase<AlignRequests> {
  void runOnOperation() override {
    func::FuncOp function = getOperation();
    SmallVector<tensor::ExtractOp> lookups;
    SetVector<MapOp> maps;
    for (MapOp map : getProgramOps<MapOp>(function))
      for (auto lookup : map.getOps<tensor::ExtractOp>())
        if (!map->hasAttr(attr::meant) && !lookup->hasAttr(attr::meant)) {
          lookups.push_back(lookup);
          maps.insert(map);
        }
    if (!isKernelOnTensors(function) || lookups.empty())
      return;

    DenseSet<Operation *> gathers(llvm::from_range,
                                  llvm::make_filter_range(lookups, isGather));
    for (tensor::ExtractOp lookup : lookups)
      for (OpOperand &index : lookup.getIndicesMutable())
        replaceRangeByPosition(lookup->getParentOfType<MapOp>(), index);
    // A check ties two sizes, which may show that more of them are a batch.
    for (bool hasChanged = true; std::exchange(hasChanged, false);) {
      std::optional<SizeAnalysis> sizes = SizeAnalysis::run(function);
      if (!sizes)
        return signalPassFailure();
      Roles roles(function, *sizes);
      for (tensor::ExtractOp lookup : lookups)
        for (OpOperand &index : lookup.getIndicesMutable())
          hasChanged |= align(lookup->getParentOfType<MapOp>(), index,
                              gathers.contains(lookup), *sizes, roles);
      if (!hasChanged)
        for (tensor::ExtractOp lookup : lookups)
          replaceByInput(lookup->getParentOfType<MapOp>(), lookup, *sizes);
    }
    llvm::for_each(maps, eraseUnusedParts);
    resolveSizes(function);
  }
};

} // namespace
} // namespace mc2
