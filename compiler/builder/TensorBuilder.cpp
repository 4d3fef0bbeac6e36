#include "compiler/builder/TensorBuilder.h"

#include "dialects/mc2/AttributeNames.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;

namespace mc2 {

int64_t rankOf(Value tensor) {
  return cast<ShapedType>(tensor.getType()).getRank();
}

Loops loopRange(int64_t begin, int64_t end) {
  return llvm::to_vector_of<unsigned>(llvm::seq(begin, end));
}

Sizes TensorBuilder::sizesOf(Value tensor) {
  return tensor::getMixedSizes(*this, getLoc(), tensor);
}

Sizes TensorBuilder::sizesAfter(const Across &across, Value tensor) {
  Sizes sizes = sizesOf(tensor);
  auto rows = [&] { return createOrFold<tensor::DimOp>(tensor, 0); };
  if (across.collective == Collective::ReduceScatter)
    sizes[0] = ShareSizeOp::create(*this, rows(), across.comm).getResult();
  if (across.collective == Collective::AllGather)
    sizes[0] = TotalSizeOp::create(*this, rows(), across.comm).getResult();
  return sizes;
}

Value TensorBuilder::empty(const Sizes &sizes, Type element) {
  return tensor::EmptyOp::create(*this, sizes, element);
}

Access TensorBuilder::access(Value tensor, int64_t loops, const Loops &chosen) {
  return {tensor,
          AffineMap::getMultiDimMapWithTargets(loops, chosen, getContext())};
}

Access TensorBuilder::leading(Value tensor, int64_t loops) {
  return access(tensor, loops, loopRange(0, rankOf(tensor)));
}

//===----------------------------------------------------------------------===//
// Scalars
//===----------------------------------------------------------------------===//

Value TensorBuilder::constant(float value) {
  return arith::ConstantOp::create(*this, getF32FloatAttr(value));
}

Value TensorBuilder::widen(Value scalar) {
  if (!isa<BFloat16Type, Float16Type>(scalar.getType()))
    return scalar;
  return arith::ExtFOp::create(*this, getF32Type(), scalar);
}

Values TensorBuilder::widenAll(ValueRange scalars) {
  return llvm::map_to_vector(scalars, [&](Value each) { return widen(each); });
}

Value TensorBuilder::round(Value scalar, Type type) {
  if (!isa<FloatType>(type) || type.isF64())
    return scalar;
  return RoundOp::create(*this, type, widen(scalar));
}

Value TensorBuilder::routine(Routine routine, ValueRange operands) {
  return MathOp::create(*this, getF32Type(), routine, operands);
}

Value TensorBuilder::fmaStep(ValueRange arguments) {
  return math::FmaOp::create(*this, arguments.front(),
                             arguments.drop_back().back(), arguments.back());
}

Value TensorBuilder::combine(Combiner combiner, Value left, Value right) {
  if (combiner == Combiner::Max)
    return arith::MaximumFOp::create(*this, left, right);
  if (combiner == Combiner::Min)
    return arith::MinimumFOp::create(*this, left, right);
  if (combiner == Combiner::AddIntegers)
    return arith::AddIOp::create(*this, left, right);
  return arith::AddFOp::create(*this, left, right);
}

//===----------------------------------------------------------------------===//
// Maps and reductions
//===----------------------------------------------------------------------===//

namespace {

/// Accesses, taken apart as the ops' builders want them.
struct Operands {
  explicit Operands(ArrayRef<Access> accesses) {
    for (const Access &access : accesses) {
      values.push_back(access.value);
      maps.push_back(access.map);
      elements.push_back(getElementTypeOrSelf(access.value));
    }
  }
  Values values;
  SmallVector<AffineMap> maps;
  SmallVector<Type> elements;
};

} // namespace

Value TensorBuilder::map(ArrayRef<Access> inputs, const Sizes &sizes,
                         Type element, Body body) {
  Operands operands(inputs);
  Value out = empty(sizes, element);
  auto created =
      MapOp::create(*this, out.getType(), operands.values, ValueRange(), out,
                    getAffineMapArrayAttr(operands.maps));
  fill(created.getRegion(), operands.elements,
       [&](ValueRange arguments) { YieldOp::create(*this, body(arguments)); });
  return created.getResult(0);
}

Value TensorBuilder::compute(ArrayRef<Access> inputs, const Sizes &sizes,
                             Type element, Body body) {
  return map(inputs, sizes, element, [&](ValueRange arguments) {
    return round(body(widenAll(arguments)), element);
  });
}

Value TensorBuilder::fill(const Sizes &sizes, TypedAttr value) {
  return compute({}, sizes, value.getType(), [&](ValueRange) -> Value {
    if (auto number = dyn_cast<FloatAttr>(value);
        number && !number.getType().isF64())
      return constant(static_cast<float>(number.getValueAsDouble()));
    return arith::ConstantOp::create(*this, value);
  });
}

static TypedAttr initialValue(Builder &b, const Reduction &reduction,
                              Value out) {
  constexpr float infinity = std::numeric_limits<float>::infinity();
  if (reduction.combiner == Combiner::AddIntegers)
    return b.getI32IntegerAttr(0);
  if (reduction.combiner != Combiner::Add)
    return b.getF32FloatAttr(reduction.combiner == Combiner::Max ? -infinity
                                                                 : infinity);
  // Adding to -0 changes nothing, where adding to +0 would turn -0 into +0.
  bool isOverRanks = reduction.inputs.front().map.getNumDims() == rankOf(out);
  return b.getF32FloatAttr(isOverRanks ? -0.0F : 0.0F);
}

Value TensorBuilder::reduce(const Reduction &reduction) {
  return reduceInto(reduction, empty(reduction.sizes, reduction.element));
}

Value TensorBuilder::reduceInto(const Reduction &reduction, Value out) {
  Operands inputs(reduction.inputs), extras(reduction.extras);
  SmallVector<AffineMap> maps = inputs.maps;
  maps.append(extras.maps);
  maps.push_back(leading(out, maps.front().getNumDims()).map);
  CollectiveAttr collective;
  if (reduction.across.collective)
    collective = getAttr<CollectiveAttr>(*reduction.across.collective);
  auto created = ReduceOp::create(
      *this, dyn_cast<TensorType>(out.getType()), inputs.values, extras.values,
      out, /*rows=*/Value(), reduction.across.comm, getAffineMapArrayAttr(maps),
      reduction.order, initialValue(*this, reduction, out), collective);

  Type sum = created.getInit().getType();
  inputs.elements.push_back(sum);
  extras.elements.insert(extras.elements.begin(), sum);
  fill(created.getStep(), inputs.elements, [&](ValueRange arguments) {
    Values terms = widenAll(arguments);
    YieldOp::create(*this, reduction.step ? reduction.step(terms)
                                          : combine(reduction.combiner,
                                                    terms[1], terms[0]));
  });
  fill(created.getCombine(), {sum, sum}, [&](ValueRange halves) {
    YieldOp::create(*this, combine(reduction.combiner, halves[0], halves[1]));
  });
  fill(created.getFinish(), extras.elements, [&](ValueRange terms) {
    Value total = terms.front();
    if (reduction.finish)
      total = reduction.finish(widenAll(terms));
    else
      for (Value extra : terms.drop_front())
        total = combine(reduction.combiner, total, widen(extra));
    YieldOp::create(*this, round(total, getElementTypeOrSelf(out)));
  });
  return created.getResult();
}

Value TensorBuilder::sumOverRanks(Value x, const Across &across,
                                  Combiner combiner) {
  return reduce({.inputs = {leading(x, rankOf(x))},
                 .sizes = sizesAfter(across, x),
                 .element = getElementTypeOrSelf(x),
                 .order = getAttr<HalvingAttr>(1),
                 .combiner = combiner,
                 .across = across});
}

//===----------------------------------------------------------------------===//
// Layout
//===----------------------------------------------------------------------===//

Value TensorBuilder::convert(Value tensor, Type element) {
  if (getElementTypeOrSelf(tensor) == element)
    return tensor;
  return compute(leading(tensor, rankOf(tensor)), sizesOf(tensor), element,
                 [](ValueRange arguments) { return arguments.front(); });
}

Value TensorBuilder::permute(Value tensor, const Loops &order) {
  Loops inverse(order.size());
  for (auto [position, axis] : llvm::enumerate(order))
    inverse[axis] = position;
  return unpermute(tensor, inverse);
}

Value TensorBuilder::unpermute(Value tensor, const Loops &order) {
  if (llvm::is_sorted(order))
    return tensor;
  Sizes sizes(order.size());
  for (auto [axis, size] : llvm::zip_equal(order, sizesOf(tensor)))
    sizes[axis] = size;
  return map(access(tensor, std::ssize(order), order), sizes,
             getElementTypeOrSelf(tensor),
             [](ValueRange arguments) { return arguments.front(); });
}

/// The groups in which `count` of `rank` dimensions, from `axis` on, are one.
static SmallVector<ReassociationIndices> getGroups(int64_t rank, int64_t axis,
                                                   int64_t count) {
  SmallVector<ReassociationIndices> groups;
  for (int64_t each = 0; each < rank; ++each) {
    if (each <= axis || each >= axis + count)
      groups.emplace_back();
    groups.back().push_back(each);
  }
  return groups;
}

/// The groups in which dimension `axis`, a 1, vanishes into a neighbour.
static SmallVector<ReassociationIndices> getGroupsWithout(int64_t rank,
                                                          int64_t axis) {
  if (rank == 1)
    return {};
  return getGroups(rank, std::min(axis, rank - 2), 2);
}

static Value expand(TensorBuilder &b, Value tensor, const Sizes &sizes,
                    ArrayRef<ReassociationIndices> groups) {
  auto type = RankedTensorType::get(decomposeMixedValues(sizes).first,
                                    getElementTypeOrSelf(tensor));
  // The op wants a dimension to be dynamic exactly if one of its parts is.
  Type whole = tensor::CollapseShapeOp::inferCollapsedType(type, groups);
  return tensor::ExpandShapeOp::create(
      b, type, b.createOrFold<tensor::CastOp>(whole, tensor), groups, sizes);
}

Value TensorBuilder::merge(Value tensor, int64_t axis, int64_t count) {
  if (count == 1)
    return tensor;
  if (count > 1)
    return createOrFold<tensor::CollapseShapeOp>(
        tensor, getGroups(rankOf(tensor), axis, count));
  Sizes sizes = sizesOf(tensor);
  sizes.insert(sizes.begin() + axis, getIndexAttr(1));
  return expand(*this, tensor, sizes,
                getGroupsWithout(std::ssize(sizes), axis));
}

Value TensorBuilder::split(Value tensor, int64_t axis, const Sizes &parts) {
  if (parts.size() == 1)
    return tensor;
  if (parts.empty())
    return createOrFold<tensor::CollapseShapeOp>(
        tensor, getGroupsWithout(rankOf(tensor), axis));
  Sizes sizes = sizesOf(tensor);
  sizes.insert(sizes.erase(sizes.begin() + axis), parts.begin(), parts.end());
  return expand(*this, tensor, sizes,
                getGroups(std::ssize(sizes), axis, std::ssize(parts)));
}

Values TensorBuilder::finishReplacement(ValueRange values) {
  Values results = values;
  for (auto [type, result] : llvm::zip_equal(op->getResultTypes(), results))
    if (type != result.getType())
      result = tensor::CastOp::create(*this, type, result);
  if (op->hasAttr(attr::meant))
    for (Operation *added = op->getPrevNode(); added != before;
         added = added->getPrevNode())
      added->setAttr(attr::meant, getUnitAttr());
  return results;
}

void TensorBuilder::replaceWith(ValueRange values) {
  op->replaceAllUsesWith(finishReplacement(values));
  op->erase();
}

} // namespace mc2
