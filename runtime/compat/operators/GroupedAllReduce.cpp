// Several matmuls of different sizes, each with its sum over the ranks.
#include "runtime/compat/operators/Exchanges.h"
#include "runtime/compat/operators/Operators.h"
#include "runtime/compat/operators/Product.h"

#include <algorithm>
#include <fmt/format.h>
#include <utility>

namespace mc2::cann {

using namespace runtime;

static std::string member(std::string_view list, size_t index) {
  return fmt::format("{}[{}]", list, index);
}

static void requireLength(const Call &call, std::string_view list,
                          int64_t length) {
  if (!call.has(list))
    throw MissingArgument(fmt::format("{} is needed, but was left out", list));
  if (call.integer(list) != length)
    reject("{} has {} tensors, but must have {}", list, call.integer(list),
           length);
}

static std::vector<Tensor> readInputs(const Call &call, int64_t groups,
                                      bool isJoined) {
  requireLength(call, "x", isJoined ? 1 : groups);
  std::vector<Tensor> inputs;
  if (!isJoined) {
    for (int64_t index = 0; index < groups; ++index)
      inputs.push_back(call.rows(member("x", index), floats, any, any));
    return inputs;
  }
  Tensor all = call.tensor("x[0]", floats, {any, any});
  Shape sizes = call.list("groupList");
  auto fits = [&](int64_t size) { return size >= 0 && size <= all.size(0); };
  if (std::ssize(sizes) != groups || !std::ranges::all_of(sizes, fits) ||
      sumOf(sizes) != all.size(0))
    reject("groupList is ({}), but must have {} sizes that add up to the {} "
           "rows of x",
           fmt::join(sizes, ", "), groups, all.size(0));
  for (int64_t first = 0; int64_t size : sizes)
    inputs.push_back(all.slice(0, std::exchange(first, first + size), size));
  return inputs;
}

Task groupedMatmulAllReduce(Call &call) {
  call.require("reduceOp", "sum");
  call.require("commTurn", 0);
  Group group = call.group("group");
  // Its low bit says that x is one tensor for all groups, and the next that y
  // is.
  int64_t split = call.integer("splitItem", 0, 3),
          groups = call.integer("weight");
  bool joinsOutputs = split >= 2;
  requireLength(call, "weight", std::max<int64_t>(groups, 1));
  requireLength(call, "y", joinsOutputs ? 1 : groups);
  if (call.integer("bias") != 0)
    requireLength(call, "bias", groups);
  std::vector<Tensor> inputs = readInputs(call, groups, split % 2 != 0),
                      outputs;
  Shape rows;
  for (const Tensor &x : inputs)
    rows.push_back(x.rows());

  std::vector<Product> products;
  for (int64_t index = 0, first = 0; index < groups; first += rows[index++]) {
    const Tensor &x = inputs[index];
    std::string xName = member("x", split % 2 != 0 ? 0 : index),
                wName = member("weight", index);
    Product product = Product::of(call, {xName, wName, ""}, x, {},
                                  call.tensor(wName, floats), {}, x.type);
    int64_t columns = product.columns();
    product.bias =
        call.optionalRow(member("bias", index), {x.type, ACL_FLOAT}, columns);
    products.push_back(product);
    outputs.push_back(
        joinsOutputs
            ? call.tensor("y[0]", {x.type}, {sumOf(rows), columns})
                  .slice(0, first, rows[index])
            : call.rows(member("y", index), {x.type}, rows[index], columns));
  }
  return [=] {
    agreeOn(group, fmt::format("{} groups", groups));
    std::vector<Tensor> sums(groups);
    for (int64_t index = 0; index < groups; ++index)
      sums[index] = products[index].allReduce(group);
    for (int64_t index = 0; index < groups; ++index)
      outputs[index].assign(sums[index]);
  };
}

} // namespace mc2::cann
