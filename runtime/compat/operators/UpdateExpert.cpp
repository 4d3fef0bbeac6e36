// Maps each choice to one copy of its expert, and masks the weak ones.
#include "runtime/compat/operators/Kernels.h"
#include "runtime/compat/operators/Operators.h"

namespace mc2::cann {

static Tensor withType(const Tensor &integers, aclDataType type) {
  return Tensor::of(integers.integers(), type).reshape(integers.sizes);
}

Task moeUpdateExpert(Call &call) {
  Tensor ids = call.tensor("expertIds", wholeNumbers, {any, any});
  Tensor table = call.tensor("eplbTable", {ACL_INT32}, {any, any});
  Tensor balanced = call.tensor("balancedExpertIds", {ids.type}, ids.sizes);
  Tensor mask = call.optional("balancedActiveMask", {ACL_BOOL}, ids.sizes);
  bool isByToken = call.flag("balanceMode");
  int64_t ranks = isByToken ? 0 : call.integer("worldSize", 1);
  int64_t rank = isByToken ? 0 : call.integer("localRankId", 0, ranks - 1);
  Tensor weights, threshold;
  Tensor active = call.optional("activeMask", {ACL_BOOL}, Shape{ids.size(0)});
  if (active || call.has("expertScales") || call.has("pruningThreshold")) {
    weights = call.tensor("expertScales", floats, ids.sizes);
    call.tensor("pruningThreshold", {ACL_FLOAT});
    threshold = call.optionalRow("pruningThreshold", {ACL_FLOAT}, ids.size(1));
  }
  return [=] {
    Tensor chosen =
        compute("moe_balance_experts",
                {withType(ids, ACL_INT64), withType(table, ACL_INT64),
                 Tensor::scalar(rank), Tensor::scalar(ranks)},
                ACL_INT64, ids.sizes);
    mask.assign(weights
                    ? compute("moe_prune_choices",
                              {convert(weights, ACL_FLOAT), threshold, active},
                              ACL_BOOL, ids.sizes)
                    : withType(Tensor::scalar(int64_t{1}), ACL_BOOL)
                          .broadcast(ids.sizes));
    balanced.assign(withType(chosen, ids.type));
  };
}

} // namespace mc2::cann
