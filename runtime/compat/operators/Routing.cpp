#include "runtime/compat/operators/Routing.h"

#include "runtime/compat/operators/Exchanges.h"

#include <algorithm>

namespace mc2::cann {

using namespace runtime;

Routing::Routing(Call &call)
    : ep(call.group("groupEp", "epWorldSize", "epRankId")),
      experts(call.integer("moeExpertNum", 0, 1 << 20)),
      firstCopy(experts + call.integer("zeroExpertNum")),
      firstConstant(firstCopy + call.integer("copyExpertNum")),
      firstShared(firstConstant + call.integer("constExpertNum")),
      sharedRanks(call.integer("sharedExpertRankNum", 0, ep.size - 1)),
      ids(call.tensor("expertIds", wholeNumbers, {any, any})),
      mask(call.optional("xActiveMask", {ACL_BOOL})),
      elasticInfo(call.has("elasticInfo")
                      ? call.atLeast("elasticInfo", {ACL_INT32}, 2)
                      : Tensor()) {
  call.require("expertShardType", 0);
  call.refuse({"performanceInfo"}, "the time spent waiting for each rank");
  if (sharedRanks != 0) {
    shared = call.integer("sharedExpertNum", 1, sharedRanks);
    if (sharedRanks % shared != 0)
      reject("{} is {}, but must be a multiple of {}, which is {}",
             call.spell("sharedExpertRankNum"), sharedRanks,
             call.spell("sharedExpertNum"), shared);
  }
  if (experts % (ep.size - sharedRanks) != 0)
    reject("{} is {}, but must be a multiple of the {} ranks that hold them",
           call.spell("moeExpertNum"), experts, ep.size - sharedRanks);
  if (mask && mask.sizes != ids.sizes)
    call.tensor("xActiveMask", {ACL_BOOL}, {tokens()});
  if (call.integer("tpWorldSize") <= 1)
    return;
  tp = call.group("groupTp", "tpWorldSize", "tpRankId");
  if (experts > ep.size - sharedRanks)
    reject("with {} {}, a rank holds one expert, but {} ranks have {}",
           call.spell("tpWorldSize"), tp.size, ep.size - sharedRanks, experts);
}

int64_t Routing::expertsOf(int64_t rank) const {
  return rank < sharedRanks ? 1 : experts / (ep.size - sharedRanks);
}

void requireAllRanks(const Tensor &elasticInfo, Group group) {
  // It begins with whether the group is elastic, and how many ranks are left.
  if (Shape info = elasticInfo ? elasticInfo.integers() : Shape{0};
      info[0] != 0 && info[1] != group.size)
    fail(MC2_NOT_SUPPORTED,
         "the elastic info says that {} of {} ranks are left, but mc2 needs "
         "all; make a new group of those",
         info[1], group.size);
}

Routes Routing::route() const {
  requireAllRanks(elasticInfo, ep);
  agreeOn(ep, fmt::format("{} experts, and {} shared ones on {} ranks", experts,
                          shared, sharedRanks));
  Shape given = ids.integers();
  Shape isActive =
      mask ? mask.reshape({tokens(), mask.dims() == 1 ? 1 : routedChoices()})
                 .broadcast(ids.sizes)
                 .integers()
           : Shape(given.size(), 1);
  Routes routes{.ids = Shape(tokens() * choices(), -1),
                .byPlace = Shape(sharedRanks + experts),
                .positions = Shape(tokens() * choices())};
  Shape places(routes.ids.size());
  auto send = [&](int64_t choice, int64_t place) {
    routes.travelling.push_back(choice);
    routes.positions[choice] = routes.byPlace[places[choice] = place]++;
  };
  for (int64_t token = 0; token < tokens(); ++token) {
    bool isAnyActive = false;
    for (int64_t k = 0; k < routedChoices(); ++k) {
      int64_t id = given[token * routedChoices() + k],
              choice = token * choices() + k;
      if (isActive[token * routedChoices() + k] == 0)
        continue;
      if (id < 0 || id >= firstShared)
        reject("token {} chooses expert {}, but there are {}", token, id,
               firstShared);
      isAnyActive = true;
      routes.ids[choice] = id;
      if (id < experts)
        send(choice, sharedRanks + id);
    }
    for (int64_t each = 0; isAnyActive && each < shared; ++each) {
      int64_t copies = sharedRanks / shared,
              choice = token * choices() + routedChoices() + each;
      routes.ids[choice] = firstShared + each;
      send(choice, each * copies + ep.rank % copies);
    }
  }
  std::ranges::sort(routes.travelling, {}, [&](int64_t choice) {
    return std::pair(places[choice], choice);
  });
  return routes;
}

Tensor Routing::weigh(const Tensor &weights, const Routes &routes) const {
  Tensor all = Tensor::empty(ACL_FLOAT, {tokens(), choices()});
  all.assign(Tensor::scalar(1.0F).broadcast(all.sizes));
  all.slice(1, 0, routedChoices()).assign(weights);
  // The weight of a choice that is masked may be anything, NaN too.
  for (auto *weight = reinterpret_cast<float *>(all.data());
       int64_t id : routes.ids) {
    *weight = id < 0 ? 0 : *weight;
    ++weight;
  }
  return all;
}

Shape ownFirstOffsets(Group tp, const Shape &counts) {
  Shape offsets = offsetsOf(counts);
  int64_t own = offsets[tp.rank], total = sumOf(counts);
  for (int64_t rank = 0; rank < tp.size; ++rank)
    offsets[rank] += (rank < tp.rank ? total : 0) - own;
  return offsets;
}

} // namespace mc2::cann
