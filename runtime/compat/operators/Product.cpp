#include "runtime/compat/operators/Product.h"

#include "runtime/compat/operators/Exchanges.h"
#include "runtime/compat/operators/Kernels.h"
#include "runtime/support/Sizes.h"

#include <utility>

namespace mc2::cann {

using namespace runtime;
using enum Product::Kind;

static bool isInteger(const Tensor &tensor) {
  return tensor.type == ACL_INT8 || tensor.type == ACL_INT4;
}

/// Whether no scale changes along K, so that they can all come after the sum.
static bool scalesAfterSum(const Product &product) {
  return product.xScale.columns == Scale::whole &&
         product.wScale.rows == Scale::whole;
}

Product Product::of(const Call &call, std::array<std::string_view, 3> names,
                    Tensor x, Scale xScale, Tensor w, Scale wScale,
                    aclDataType type) {
  auto [xName, wName, scaleName] = names;
  if (w.dims() != 2 || w.size(0) != x.size(-1))
    call.refuseShape(wName, w,
                     fmt::format("{} rows, for the columns of {}", x.size(-1),
                                 call.spell(xName)));
  bool hasFloats = isAmong(x.type, floats);
  Product product{.kind = Scaled,
                  .type = type,
                  .x = std::move(x),
                  .w = std::move(w),
                  .xScale = std::move(xScale),
                  .wScale = std::move(wScale)};
  auto refuseTypes = [&](std::string_view problem) {
    throw WrongElements(fmt::format(
        "{} is {} and {} is {}, {}", call.spell(xName), nameOf(product.x.type),
        call.spell(wName), nameOf(product.w.type), problem));
  };
  if (isAmong(product.w.type, floats)) {
    if (product.w.type != product.x.type)
      refuseTypes("but floats must have one type");
    if (product.xScale || product.wScale)
      refuseTypes("which take no scales");
    product.kind = Floats;
  } else if (!product.wScale) {
    throw MissingArgument(fmt::format("{} is {}, and needs {}",
                                      call.spell(wName), nameOf(product.w.type),
                                      call.spell(scaleName)));
  } else if (hasFloats && product.xScale) {
    refuseTypes("so only the weights take a scale");
  } else if (isInteger(product.x) && isInteger(product.w) &&
             scalesAfterSum(product)) {
    product.kind = Int8;
  }
  if (hasFloats && type != product.x.type && product.kind == Floats)
    refuseTypes(fmt::format("so the result cannot be {}", nameOf(type)));
  return product;
}

/// The scales of weights that are quantised alone.
static Scale readAntiquantScale(const Call &call, const Tensor &x,
                                const Tensor &w) {
  Tensor values = call.tensor("antiquantScale", {x.type});
  int64_t group = call.integer("antiquantGroupSize");
  if (group != 0) {
    Shape shape{ceilDiv(w.size(0), group), w.size(1)};
    return {call.tensor("antiquantScale", {x.type}, shape), group, 1, shape};
  }
  if (values.elements() != 1)
    call.optionalRow("antiquantScale", {x.type}, w.size(1));
  return Scale::ofWeights(call, "antiquantScale", values, w);
}

Product Product::read(const Call &call, const Tensor &x, const Scale &xScale,
                      aclDataType type) {
  Tensor w = call.tensor("x2", operandTypes, {any, any});
  std::string_view scaleName = call.either("x2Scale", "dequantScale");
  Tensor scales = call.optional(scaleName, scaleTypes);
  if (call.flag("transposeX2")) {
    w = w.transposed();
    if (scales && scales.dims() == 3)
      scales = scales.permute({1, 0, 2});
    else if (scales && scales.rows() != 1)
      scales = scales.transposed();
  }
  bool isAntiquant = call.has("antiquantScale") ||
                     call.has("antiquantOffset") ||
                     call.integer("antiquantGroupSize") != 0;
  if (isAntiquant && (scales || !isAmong(x.type, floats)))
    reject("{} is for weights that are quantised alone, but {} is {}{}",
           call.spell("antiquantScale"), call.spell("x1"), nameOf(x.type),
           scales ? ", and there is " + call.spell(scaleName) : "");
  if (isAmong(x.type, floats) && !scales)
    scaleName = call.either(scaleName, "antiquantScale");
  Product product =
      of(call, {call.either("x1", "input"), "x2", scaleName}, x, xScale, w,
         isAntiquant ? readAntiquantScale(call, x, w)
                     : Scale::ofWeights(call, scaleName, scales, w),
         type);
  if (isAntiquant && isInteger(w)) {
    if (type != x.type)
      throw WrongElements(
          fmt::format("the result is {}, but must be {}, as the scales are",
                      nameOf(type), nameOf(x.type)));
    product.kind = QuantizedWeights;
    product.wOffset =
        call.optional("antiquantOffset", {x.type}, product.wScale.values.sizes);
  } else {
    call.refuse({"antiquantOffset"}, "offsets of weights in fp8");
  }
  product.bias = call.optionalRow(
      "bias",
      product.kind == Int8               ? floats + Types{ACL_INT32}
      : product.kind == Scaled           ? floats
      : product.kind == QuantizedWeights ? Types{type}
                                         : Types{type, ACL_FLOAT},
      product.columns());
  return product;
}

Product Product::read(const Call &call, aclDataType type) {
  Tensor x = call.rows(call.either("x1", "input"), operandTypes, any, any);
  std::string_view name = call.either("x1Scale", "pertokenScale");
  return read(call, x,
              Scale::ofTokens(call, name, call.optional(name, scaleTypes), x),
              type);
}

bool Product::needsF32() const {
  return kind == Scaled ||
         (bias && bias.type != type && bias.type != ACL_INT32);
}

static Tensor addTerms(const Tensor &first, const Tensor &second) {
  if (!first || !second)
    return first ? first : second;
  return convert(
      compute("add", {convert(first, ACL_FLOAT), convert(second, ACL_FLOAT)},
              ACL_FLOAT, first.sizes),
      first.type);
}

/// The operands as a kernel of `kernelType` takes them. Widening floats changes
/// no bit of their product.
Product Product::lowered(aclDataType kernelType) const {
  Product result = *this;
  result.type = kernelType;
  result.x = x.unpacked().asMatrix();
  result.w = w.unpacked();
  result.term = convert(term.asMatrix(), kernelType);
  if (bias && bias.type != ACL_INT32)
    result.bias = convert(bias, kernelType);
  Shape shape{rows(), columns()};
  auto makeBiasATerm = [&](const Tensor &matrix) {
    result.term = addTerms(matrix, result.term);
    result.bias = {};
  };
  if (kind == Int8 && bias && bias.type != ACL_INT32)
    makeBiasATerm(result.bias.broadcast(shape));
  // In CANN, the scales of fp8 apply to the bias too, unless they are by block.
  if (kind == Scaled && bias && !isAmong(x.type, floats) &&
      scalesAfterSum(*this))
    makeBiasATerm(xScale.apply(wScale.apply(result.bias.broadcast(shape))));
  if (kind == Int8 || (kind != Scaled && kernelType == x.type))
    return result;
  if (wOffset) {
    Scale offsets = wScale;
    offsets.values = wOffset;
    result.w = addTerms(Scale().apply(result.w),
                        offsets.apply(Tensor::scalar(1.0F).broadcast(w.sizes)));
  }
  result.x = xScale.apply(result.x);
  result.w = wScale.apply(result.w);
  if (kind == QuantizedWeights)
    result.w = convert(convert(result.w, x.type), ACL_FLOAT);
  result.kind = Floats;
  return result;
}

Tensor Product::run(const std::string &op, mc2_comm *comm,
                    int64_t resultRows) const {
  Tensor y = Tensor::empty(type, {resultRows, columns()});
  if (kind == Floats) {
    runKernel(op, comm, {x, w, bias, term, y});
  } else if (kind == QuantizedWeights) {
    auto byGroup = [&](const Tensor &values) {
      return values ? values.reshape(wScale.shape)
                          .broadcast({wScale.shape[0], columns()})
                    : values;
    };
    Tensor group =
        wScale.rows == Scale::whole ? Tensor() : Tensor::scalar(wScale.rows);
    runKernel("weight_quant_" + op, comm,
              {x,
               w,
               byGroup(wScale.values),
               byGroup(wOffset),
               group,
               {},
               bias,
               term,
               y});
  } else {
    Tensor ofTokens = xScale.byRow(rows()).values.reshape({rows()});
    runKernel("int8_" + op + (comm ? "_per_rank" : ""), comm,
              {x, w, wScale.matrix()[0].broadcast({columns()}), ofTokens, bias,
               term, y});
  }
  return y;
}

Tensor Product::local(aclDataType resultType) const {
  aclDataType kernelType = needsF32() ? ACL_FLOAT : resultType;
  return convert(lowered(kernelType).run("matmul", nullptr, rows()),
                 resultType);
}

/// The sum of each rank's `own`, which any may leave out.
static Tensor sumTerms(Group group, const Tensor &own, aclDataType type,
                       const Shape &shape) {
  // Adding -0 changes no bit.
  return allReduce(
      group, own ? own : convert(Tensor::scalar(-0.0F), type).broadcast(shape));
}

Tensor Product::sumOverRanks(Group group, bool scatters,
                             const Tensor &residual) const {
  Product own = lowered(needsF32() ? ACL_FLOAT : type);
  // The kernel for int8 takes each rank's own bias.
  int64_t hash = residual ? residual.hash() : 0;
  std::vector<int64_t> needs =
      largest(group, {own.type != type, own.kind != Int8 && own.bias,
                      static_cast<bool>(own.term), hash, -hash});
  // The kernels need the same residual on all ranks. Others are added to the
  // sum before it is rounded, which gives the same bits.
  bool isResidualOwn = needs[3] != -needs[4];
  aclDataType termType = needs[0] ? ACL_FLOAT : type;
  if ((needs[0] || isResidualOwn) && own.type != ACL_FLOAT)
    own = lowered(ACL_FLOAT);
  auto sum = [&](const Tensor &term, const Shape &shape) {
    return convert(sumTerms(group, convert(term, termType), termType, shape),
                   own.type);
  };
  if (needs[1])
    own.bias = sum(own.bias, {columns()});
  if (needs[2])
    own.term = sum(own.term, {rows(), columns()});
  if (scatters && own.term)
    own.term = ownRows(group, own.term);
  Tensor last = convert(residual.asMatrix(), own.type);
  if (!isResidualOwn)
    own.term = addTerms(own.term, std::exchange(last, {}));
  Tensor y = own.run(scatters ? "matmul_reduce_scatter" : "matmul_all_reduce",
                     group.comm, scatters ? ownShare(group, rows()) : rows());
  return convert(addTerms(y, last), type);
}

Tensor Product::allReduce(Group group, const Tensor &residual) const {
  return sumOverRanks(group, /*scatters=*/false, residual);
}

Tensor Product::reduceScatter(Group group) const {
  return sumOverRanks(group, /*scatters=*/true, {});
}

} // namespace mc2::cann
