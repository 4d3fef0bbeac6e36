// Sums over ranks whose terms travel in 8 bits, with their scales.
#include "runtime/compat/operators/Exchanges.h"
#include "runtime/compat/operators/Kernels.h"
#include "runtime/compat/operators/Operators.h"
#include "runtime/compat/operators/Scale.h"

namespace mc2::cann {

static Task sumQuantized(Call &call, bool scatters) {
  call.require("reduceOp", "sum");
  Group group = call.group(call.either("group", "hcom"), "worldSize");
  Tensor x = call.rows("x", lowBits, any, any);
  Scale scale = Scale::ofTokens(
      call, "scales", call.tensor("scales", {ACL_FLOAT, ACL_FLOAT8_E8M0}), x);
  int64_t rows = scatters ? ownShare(group, x.rows()) : x.rows();
  Tensor output = call.rows("output", floats, rows, x.size(-1));
  return [=] {
    // Each rank's rows come to lie below those of the rank before.
    auto collect = [&](const Tensor &own) {
      agreeOn(group, describe(own.sizes));
      if (!scatters)
        return allGather(group, own);
      return allToAll(group, own)
          .reshape({rows, group.size, own.size(1)})
          .permute({1, 0, 2})
          .asMatrix();
    };
    Tensor codes = collect(x.asMatrix());
    Tensor parts = scale.byRow(x.rows()).moved(collect).apply(codes);
    output.assign(convert(
        sumParts(parts.reshape({group.size, rows, x.size(-1)})), output.type));
  };
}

Task quantAllReduce(Call &call) {
  return sumQuantized(call, /*scatters=*/false);
}

Task quantReduceScatter(Call &call) {
  return sumQuantized(call, /*scatters=*/true);
}

} // namespace mc2::cann
