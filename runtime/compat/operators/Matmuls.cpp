// The matmuls that are fused with one collective.
#include "runtime/compat/operators/Exchanges.h"
#include "runtime/compat/operators/Kernels.h"
#include "runtime/compat/operators/Operators.h"
#include "runtime/compat/operators/Product.h"

namespace mc2::cann {

using namespace runtime;

static Group readGroup(Call &call) {
  call.require("reduceOp", "sum");
  call.require("commTurn", 0);
  call.require("gatherIndex", 0);
  call.refuse({"quantScale", "commScale", "commonScale", "commonQuantMode",
               "commQuantMode"},
              "a result or a transfer in fp8");
  call.refuse({"x1Offset", "x2Offset"}, "offsets on this kind of operand");
  call.refuse({"transposeX1"}, "a transposed x1");
  if (call.has("amaxOut") && call.tensor("amaxOut", floats).elements() != 0)
    call.refuse({"amaxOut"}, "the result's largest magnitude");
  call.refuse({"amaxOutput"}, "the result's largest magnitude");
  return call.group(call.either("group", "hcom"), "worldSize");
}

static aclDataType outputType(const Call &call) {
  return call.tensor("output", floats).type;
}

/// CANN wants as much from each rank. mc2.npu has asked the ranks for the
/// total.
static int64_t totalOf(const Call &call, Group group, int64_t own) {
  return call.flag("unevenShares") ? any : own * group.size;
}

/// CANN's callers pass an empty tensor for a result that they do not want.
static Tensor optionalResult(const Call &call, std::string_view name,
                             aclDataType type, int64_t rows, int64_t columns) {
  if (!call.has(name) || call.tensor(name, operandTypes).elements() == 0)
    return {};
  return call.rows(name, {type}, rows, columns);
}

Task matmul(Call &call) {
  Product product = Product::read(call, outputType(call));
  Tensor output =
      call.rows("output", floats, product.rows(), product.columns());
  return [=] { output.assign(product.local()); };
}

/// Each rank adds up its share of the rows, and both ways they travel as int8.
static Tensor allReduceInInt8(Group group, const Tensor &own,
                              const Tensor &there, const Tensor &back) {
  int64_t columns = own.size(1), rows = ownShare(group, own.size(0));
  auto restore = [&](const Tensor &codes, const Tensor &scales) {
    return scaleBlocks(codes, scales.reshape({1, columns}), Scale::whole, 1);
  };
  Tensor parts = allToAll(group, quantizeColumns(own, there))
                     .reshape({rows, group.size, columns})
                     .permute({1, 0, 2});
  Tensor sum = sumParts(restore(parts.asMatrix(), there).reshape(parts.sizes));
  return restore(allGather(group, quantizeColumns(sum, back)), back);
}

Task matmulAllReduce(Call &call) {
  Group group = readGroup(call);
  Product product = Product::read(call, outputType(call));
  int64_t rows = product.rows(), columns = product.columns();
  Tensor output = call.rows("output", floats, rows, columns);
  product.term = call.optionalRows("x3", {output.type}, rows, columns);
  Tensor there = call.optionalRow("commQuantScale1", floats, columns);
  Tensor back = call.optionalRow("commQuantScale2", floats, columns);
  if (!there && !back)
    return [=] { output.assign(product.allReduce(group)); };
  if (!there || !back || product.kind != Product::Kind::Int8)
    reject("{} and {} come together, and only with int8 on both sides",
           call.spell("commQuantScale1"), call.spell("commQuantScale2"));
  return [=] {
    Tensor first = convert(there, ACL_FLOAT), second = convert(back, ACL_FLOAT);
    // A rank could not tell what another's integers mean.
    agreeOn(group,
            fmt::format("scales for the wire whose hashes are {:x} and {:x}",
                        first.hash(), second.hash()));
    output.assign(
        convert(allReduceInInt8(group, product.local(ACL_FLOAT), first, second),
                output.type));
  };
}

Task matmulAllReduceAddRmsNorm(Call &call) {
  Group group = readGroup(call);
  Product product = Product::read(call, call.tensor("residual", floats).type);
  Tensor residual =
      call.rows("residual", floats, product.rows(), product.columns());
  // The in-place forms have no y.
  Tensor y =
      call.tensor(call.either("residual", "y"), {product.type}, residual.sizes);
  Tensor norm = call.tensor("normOut", {product.type}, residual.sizes);
  Tensor gamma = call.tensor("gamma", {product.type}, {product.columns()});
  double epsilon = call.real("epsilon", 1e-6);
  return [=] {
    Tensor sum = product.allReduce(group, residual);
    norm.assign(rmsNorm(sum, gamma, epsilon));
    y.assign(sum);
  };
}

Task matmulReduceScatter(Call &call) {
  Group group = readGroup(call);
  Product product = Product::read(call, outputType(call));
  Tensor output = call.rows("output", floats, ownShare(group, product.rows()),
                            product.columns());
  return [=] { output.assign(product.reduceScatter(group)); };
}

Task allGatherMatmul(Call &call) {
  Group group = readGroup(call);
  Product product = Product::read(call, outputType(call));
  Tensor output =
      call.rows("output", floats, totalOf(call, group, product.rows()),
                product.columns());
  Tensor gatherOut = optionalResult(call, "gatherOut", product.x.type,
                                    output.rows(), product.x.size(-1));
  if (gatherOut.type == ACL_INT4)
    call.refuse({"gatherOut"}, "a result in int4");
  if (product.kind == Product::Kind::Floats) {
    call.optionalRow("bias", {product.type}, product.columns());
    return [=] {
      Tensor y = Tensor::empty(output.type, {output.rows(), product.columns()});
      Tensor all = gatherOut
                       ? Tensor::empty(y.type, {y.size(0), product.x.size(-1)})
                       : Tensor();
      runKernel("all_gather_matmul", group.comm,
                {product.x.asMatrix(), product.w, product.bias, {}, y, all});
      output.assign(y);
      gatherOut.assign(all);
    };
  }
  return [=] {
    Product whole = product;
    agreeOn(group, fmt::format("{} scales in a row",
                               product.xScale ? product.xScale.shape[1] : 0));
    whole.x = allGather(group, product.x.unpacked().asMatrix());
    whole.xScale =
        product.xScale.byRow(product.rows()).moved([&](const Tensor &values) {
          return allGather(group, values);
        });
    output.assign(whole.local());
    gatherOut.assign(whole.x);
  };
}

/// Whether the kernels that overlap the transfer can take every rank's
/// operands.
static bool areAllPlain(Group group, const Product &product) {
  bool isPlain = product.kind == Product::Kind::Floats &&
                 (!product.bias || product.bias.type == product.type);
  return largest(group, {!isPlain}).front() == 0;
}

Task matmulAllToAll(Call &call) {
  Group group = readGroup(call);
  call.require(call.either("alltoAllAxes", "all2allAxes"), Shape{-1, -2});
  Product product = Product::read(call, outputType(call));
  Tensor output = call.tensor("output", floats,
                              {totalOf(call, group, product.rows()),
                               ownShare(group, product.columns())});
  return [=] {
    if (!areAllPlain(group, product))
      return output.assign(
          allToAll(group, product.local().transposed()).transposed());
    Tensor y = Tensor::empty(output.type, output.sizes);
    runKernel("matmul_all_to_all_per_rank", group.comm,
              {product.x.asMatrix(), product.w, product.bias, y});
    output.assign(y);
  };
}

/// x1QuantMode: floats that are quantised by token once they have arrived.
static constexpr int64_t dynamicByToken = 7;

Task allToAllMatmul(Call &call) {
  Group group = readGroup(call);
  call.require(call.either("alltoAllAxes", "all2allAxes"), Shape{-2, -1});
  Tensor x = call.tensor("x1", operandTypes, {any, any});
  Tensor w = call.tensor("x2", operandTypes, {any, any});
  int64_t depth = totalOf(call, group, x.size(1));
  Shape shape{ownShare(group, x.size(0)), depth == any ? w.size(0) : depth};

  bool quantizes = call.integer("x1QuantMode") == dynamicByToken;
  Tensor arrived = Tensor::describing(x.type, shape), smoothing;
  Scale sent, scale;
  if (quantizes) {
    call.tensor("x1", floats);
    smoothing = call.optionalRow("x1Scale", floats, shape[1]);
    arrived.type =
        w.type == ACL_INT8
            ? ACL_INT8
            : static_cast<aclDataType>(call.integer("x1QuantDtype", -1, 63));
    if (!isAmong(arrived.type, lowBits))
      reject("{} is {}, but must be int8, e4m3 or e5m2",
             call.spell("x1QuantDtype"), nameOf(arrived.type));
    scale = {Tensor::describing(ACL_FLOAT, {shape[0], 1}),
             1,
             Scale::whole,
             {shape[0], 1}};
  } else if (Tensor values = call.optional("x1Scale", scaleTypes);
             values.type == ACL_FLOAT8_E8M0) {
    // These travel with their elements. All others are for the rows that
    // arrive.
    scale = sent = Scale::ofTokens(call, "x1Scale", values, x);
    if (x.size(1) % sent.columns != 0)
      call.refuseShape("x1", x,
                       fmt::format("a multiple of {} columns", sent.columns));
  } else {
    scale = Scale::ofTokens(call, "x1Scale", values, arrived);
  }
  Product product = Product::read(call, arrived, scale, outputType(call));
  Tensor output = call.tensor("output", floats, {shape[0], product.columns()});
  Tensor exchanged =
      optionalResult(call, "alltoAllOut", x.type, shape[0], shape[1]);
  if (exchanged.type == ACL_INT4)
    call.refuse({"alltoAllOut"}, "a result in int4");
  return [=] {
    Product whole = product;
    Tensor rows = Tensor::empty(x.type == ACL_INT4 ? ACL_INT8 : x.type, shape);
    if (areAllPlain(group, product)) {
      Tensor y = Tensor::empty(output.type, output.sizes);
      runKernel("all_to_all_matmul_per_rank", group.comm,
                {x, product.w, product.bias, y, rows});
      output.assign(y);
      return exchanged.assign(rows);
    }
    rows.assign(allToAll(group, x.unpacked()));
    whole.x = rows;
    if (sent)
      whole.xScale = sent.byRow(x.size(0)).moved(
          [&](const Tensor &values) { return allToAll(group, values); });
    if (quantizes) {
      Tensor smooth =
          Scale{smoothing, Scale::whole, 1, {1, shape[1]}}.apply(rows);
      auto [codes, scales] = quantizeRuns(smooth, arrived.type, shape[1]);
      whole.x = codes;
      whole.xScale.values = scales;
    }
    output.assign(whole.local());
    exchanged.assign(rows);
  };
}

} // namespace mc2::cann
