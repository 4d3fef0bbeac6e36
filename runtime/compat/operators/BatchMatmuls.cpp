// The experts' matmuls over two groups: one spreads the experts, and the other
// shards each of them. Shard type 0 splits the hidden size H, and 1 the
// capacity.
#include "runtime/compat/operators/Exchanges.h"
#include "runtime/compat/operators/Kernels.h"
#include "runtime/compat/operators/Operators.h"
#include "runtime/compat/operators/Product.h"

namespace mc2::cann {

using namespace runtime;

static int64_t divide(int64_t size, int64_t parts, std::string_view what) {
  if (size % parts != 0)
    reject("{} is {}, which {} ranks cannot share evenly", what, size, parts);
  return size / parts;
}

/// A row for each expert. It may have a middle dimension of 1.
static Tensor readBias(const Call &call, aclDataType type, int64_t experts,
                       int64_t columns) {
  Types types{type, ACL_FLOAT};
  if (call.has("bias") && call.tensor("bias", types).dims() == 3)
    return call.tensor("bias", types, {experts, 1, columns});
  return call.optional("bias", types, Shape{experts, columns});
}

Task allToAllAllGatherBatchMatmul(Call &call) {
  Group ep = call.group("groupEp", "epWorldSize"),
        tp = call.group("groupTp", "tpWorldSize");
  bool splitsCapacity = call.flag("xShardType");
  static constexpr std::array activations{"", "gelu_tanh", "silu", "relu",
                                          "fast_gelu"};
  std::string activation = activations[call.integer("actType", 0, 4)];
  Tensor x = call.tensor("x", floats, {any, any, any});
  int64_t experts = divide(x.size(0), ep.size, "the number of experts");
  int64_t rows = ep.size * x.size(1) * (splitsCapacity ? tp.size : 1);
  int64_t hidden = x.size(2) * (splitsCapacity ? 1 : tp.size);
  Tensor w = call.tensor("weight", {x.type}, {experts, hidden, any});
  Tensor bias = readBias(call, x.type, experts, w.size(2));
  Shape shape{experts, rows, w.size(2)};
  Tensor y1 = call.tensor("y1Out", {x.type}, shape);
  Tensor y2 = call.optional("y2Out", {x.type}, Shape{experts, rows, hidden});
  Tensor y3 = call.optional("y3Out", {x.type}, shape);
  return [=] {
    agreeOn(ep, describe(x.sizes));
    Tensor own = allToAll(ep, x.reshape({x.size(0), x.size(1) * x.size(2)}));
    Tensor all =
        allGather(tp, own.reshape({1, experts, ep.size, x.size(1), x.size(2)}))
            .permute(splitsCapacity ? std::vector{1, 2, 0, 3, 4}
                                    : std::vector{1, 2, 3, 0, 4})
            .reshape({experts, rows, hidden});
    Tensor products = Tensor::empty(x.type, shape);
    for (int64_t expert = 0; expert < experts; ++expert)
      products[expert].assign(
          Product{.type = x.type,
                  .x = all[expert],
                  .w = w[expert],
                  .bias = bias ? bias[expert].reshape({w.size(2)}) : bias}
              .local());
    Tensor wide = convert(products.asMatrix(), ACL_FLOAT);
    y1.assign(activation.empty()
                  ? products
                  : convert(compute(activation, {wide}, ACL_FLOAT, wide.sizes),
                            x.type));
    y2.assign(all);
    y3.assign(products);
  };
}

Task batchMatmulReduceScatterAllToAll(Call &call) {
  Group ep = call.group("groupEp", "epWorldSize"),
        tp = call.group("groupTp", "tpWorldSize");
  bool splitsCapacity = call.flag("yShardType");
  Tensor x = call.tensor("x", floats, {any, any, any});
  int64_t experts = x.size(0), depth = x.size(2);
  Tensor w = call.tensor("weight", {x.type}, {experts, depth, any});
  int64_t capacity =
      divide(x.size(1), ep.size, "the number of an expert's rows");
  int64_t rows =
      splitsCapacity ? divide(capacity, tp.size, "the capacity") : capacity;
  int64_t columns = splitsCapacity
                        ? w.size(2)
                        : divide(w.size(2), tp.size, "the hidden size");
  Tensor bias = readBias(call, x.type, experts, columns);
  Tensor out = call.tensor("out", {x.type}, {experts * ep.size, rows, columns});
  return [=] {
    agreeOn(tp, fmt::format("{} experts with shard type {:d}", experts,
                            splitsCapacity));
    aclDataType type =
        largest(tp, {bias.type == ACL_FLOAT}).front() != 0 ? ACL_FLOAT : x.type;
    Tensor sums = Tensor::empty(type, {experts, ep.size * rows, columns});
    for (int64_t expert = 0; expert < experts; ++expert) {
      Tensor left = convert(x[expert], type), right = convert(w[expert], type);
      // The bias is this rank's own, and comes after the sum, as a residual
      // does.
      Tensor term =
          bias ? convert(bias[expert], type).broadcast(sums[expert].sizes)
               : convert(Tensor::scalar(-0.0F), type)
                     .broadcast(sums[expert].sizes);
      // The kernel deals out rows. Transposing all changes no bit.
      if (splitsCapacity) {
        left = left.reshape({ep.size, tp.size, rows, depth})
                   .permute({1, 0, 2, 3})
                   .asMatrix();
        runKernel("matmul_reduce_scatter", tp.comm,
                  {left, right, {}, term, sums[expert]});
      } else {
        Tensor y = Tensor::empty(type, {columns, ep.size * rows});
        runKernel(
            "matmul_reduce_scatter", tp.comm,
            {right.transposed(), left.transposed(), {}, term.transposed(), y});
        sums[expert].assign(y.transposed());
      }
    }
    agreeOn(ep, describe(out.sizes));
    out.assign(allToAll(ep, convert(sums, x.type)
                                .reshape({experts, ep.size, rows * columns})
                                .permute({1, 0, 2})
                                .reshape({ep.size, experts * rows * columns})));
  };
}

} // namespace mc2::cann
