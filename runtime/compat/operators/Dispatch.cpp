// Sends each token to its experts, as it is or quantised.
#include "runtime/compat/operators/Exchanges.h"
#include "runtime/compat/operators/Kernels.h"
#include "runtime/compat/operators/Operators.h"
#include "runtime/compat/operators/Routing.h"
#include "runtime/compat/operators/Scale.h"

#include <numeric>

namespace mc2::cann {

using namespace runtime;

namespace {

/// The values of quantMode.
enum class Quantization { None, Static, ByToken, ByGroup };

class Dispatch {
public:
  explicit Dispatch(Call &call);
  void operator()() const;

private:
  static constexpr int64_t groupColumns = 128;

  Quantized prepareRows(const Routes &routes) const;
  Tensor countSources(const Routes &routes) const;
  Tensor shareAmongShards(const Tensor &own) const;
  void writeCounts(const Routes &routes, const Tensor &bySource) const;

  Routing routing;
  Quantization mode;
  bool givesCounts;
  Tensor x, scales, expertScales;
  Tensor expandX, dynamicScales, expandIdx, assistInfo, tokenNums, epCounts,
      tpCounts, expandScales;
};

} // namespace

using enum Quantization;

Dispatch::Dispatch(Call &call)
    : routing(call),
      mode(static_cast<Quantization>(call.integer("quantMode", 0, 3))),
      givesCounts(call.flag("expertTokenNumsType")),
      // An int32 holds eight int4.
      x(call.tensor("x",
                    mode == None ? floats + lowBits + Types{ACL_INT32} : floats,
                    {routing.tokens(), any})),
      expertScales(
          call.optional("expertScales", {ACL_FLOAT},
                        Shape{routing.tokens(), routing.routedChoices()})),
      expandX(call.tensor("expandX",
                          mode == None     ? Types{x.type}
                          : mode == Static ? Types{ACL_INT8}
                                           : lowBits,
                          {any, x.size(1)})),
      tokenNums(
          call.atLeast("expertTokenNums", {ACL_INT64}, routing.ownExperts())),
      epCounts(call.atLeast("epRecvCounts", {ACL_INT32},
                            routing.ep.size * routing.ownExperts())) {
  int64_t columns = x.size(1), room = expandX.size(0);
  if (mode == None && isAmong(x.type, floats) && call.has("scales"))
    reject("{} is for quantising, but {} is 0", call.spell("scales"),
           call.spell("quantMode"));
  if (mode == ByGroup && columns % groupColumns != 0)
    call.refuseShape("x", x,
                     fmt::format("a multiple of {} columns", groupColumns));
  // Rows that come quantised bring their scales along. Otherwise the scales are
  // factors: for all experts, or for each, with the shared ones first.
  if (mode == Static || call.has("scales"))
    scales = call.tensor("scales", {ACL_FLOAT});
  if (scales && mode == None)
    call.tensor("scales", {ACL_FLOAT},
                scales.dims() == 1 ? Shape{routing.tokens()}
                                   : Shape{routing.tokens(), any});
  else if (scales && scales.elements() != 1 && scales.sizes != Shape{columns})
    call.tensor("scales", {ACL_FLOAT},
                {routing.shared + routing.experts, columns});

  if (mode == ByGroup || (mode == None && scales.dims() == 2))
    dynamicScales = call.tensor(
        "dynamicScales", {ACL_FLOAT},
        {room, mode == None ? scales.size(1) : columns / groupColumns});
  else if (mode == ByToken || (mode == None && scales))
    dynamicScales = call.atLeast("dynamicScales", {ACL_FLOAT}, room);
  if (call.has("expandIdx"))
    expandIdx = call.atLeast("expandIdx", {ACL_INT32},
                             routing.tokens() * routing.routedChoices());
  else
    assistInfo = call.tensor("assistInfoForCombine", {ACL_INT32}, {any});
  if (routing.tp.comm)
    tpCounts = call.atLeast("tpRecvCounts", {ACL_INT32}, routing.tp.size);
  if (expertScales && call.has("expandScales") &&
      call.tensor("expandScales", {ACL_FLOAT}).elements() != 0)
    expandScales = call.tensor("expandScales", {ACL_FLOAT}, {any});
}

/// A row for each choice that travels.
Quantized Dispatch::prepareRows(const Routes &routes) const {
  Shape tokens, ofExperts;
  for (int64_t choice : routes.travelling) {
    int64_t id = routes.ids[choice];
    tokens.push_back(choice / routing.choices());
    ofExperts.push_back(id < routing.experts ? routing.shared + id
                                             : id - routing.firstShared);
  }
  Tensor rows = x.gather(tokens);
  if (mode == None)
    return {rows, scales
                      ? scales
                            .reshape({routing.tokens(),
                                      scales.dims() == 1 ? 1 : scales.size(1)})
                            .gather(tokens)
                      : scales};
  if (scales) {
    bool isForAll = scales.dims() < 2 || scales.elements() == 1;
    rows = scaleBlocks(
        rows,
        isForAll
            ? scales.reshape({1, scales.elements()}).broadcast({1, x.size(1)})
            : scales.gather(ofExperts),
        isForAll ? Scale::whole : 1, 1);
  }
  if (mode == Static)
    return {quantizeColumns(rows, Tensor::scalar(1.0F).broadcast({x.size(1)}))};
  return quantizeRuns(rows, expandX.type,
                      mode == ByGroup ? groupColumns : x.size(1));
}

Tensor Dispatch::countSources(const Routes &routes) const {
  Group ep = routing.ep;
  Shape sent, received(ep.size, routing.ownExperts()), counts(sumOf(received));
  for (int64_t rank = 0; rank < ep.size; ++rank)
    sent.push_back(routing.expertsOf(rank));
  check(mc2_all_to_all_v(ep.comm, routes.byPlace.data(), sent.data(),
                         offsetsOf(sent).data(), counts.data(), received.data(),
                         offsetsOf(received).data(), MC2_I64));
  return Tensor::of(counts).reshape({ep.size, routing.ownExperts()});
}

Tensor Dispatch::shareAmongShards(const Tensor &own) const {
  if (!routing.tp.comm)
    return own;
  int64_t before =
      offsetsOf(gatherSizes(routing.tp, own.size(0)))[routing.tp.rank];
  Tensor all = allGather(routing.tp, own);
  Shape order(all.size(0));
  std::iota(order.begin(), order.end(), 0);
  std::ranges::rotate(order, order.begin() + before);
  return all.gather(order);
}

static Shape runningSums(Shape counts) {
  std::partial_sum(counts.begin(), counts.end(), counts.begin());
  return counts;
}

void Dispatch::writeCounts(const Routes &routes, const Tensor &bySource) const {
  Tensor byExpert = bySource.transposed();
  Shape ends = runningSums(byExpert.integers()), totals;
  for (int64_t expert = 0; expert < routing.ownExperts(); ++expert)
    totals.push_back(sumOf(byExpert[expert].integers()));
  if (routing.tp.comm) {
    Shape ofShards = gatherSizes(routing.tp, sumOf(totals));
    tpCounts.assignFront(Tensor::of(ofShards, ACL_INT32));
    totals.assign(totals.size(), sumOf(ofShards));
  }
  Tensor allEnds = shareAmongShards(Tensor::of(ends, ACL_INT32));
  epCounts.assignFront(
      allEnds.slice(0, 0, std::min(allEnds.size(0), epCounts.size(0))));
  tokenNums.assignFront(Tensor::of(givesCounts ? totals : runningSums(totals)));

  // A combine finds all of this again from the ids.
  Tensor positions = Tensor::of(routes.positions, ACL_INT32)
                         .reshape({routing.tokens(), routing.choices()})
                         .slice(1, 0, routing.routedChoices())
                         .reshape({routing.tokens() * routing.routedChoices()});
  expandIdx.assignFront(positions);
  if (assistInfo)
    assistInfo.assignFront(
        positions.slice(0, 0, std::min(positions.size(0), assistInfo.size(0))));
}

static void store(const Tensor &output, std::string_view what,
                  const Tensor &rows) {
  if (rows.size(0) > output.size(0))
    reject("{} rows have come, but the tensor for {} has room for {}; the "
           "global batch size must be the largest batch times the ranks",
           rows.size(0), what, output.size(0));
  output.assignFront(rows);
}

void Dispatch::operator()() const {
  Routes routes = routing.route();
  agreeOn(routing.ep, fmt::format("rows {} scales, and {} the experts' weights",
                                  dynamicScales ? "with" : "without",
                                  expandScales ? "with" : "without"));
  ExpertCounts counts{Tensor::of(routes.byPlace), countSources(routes)};
  auto send = [&](const Tensor &rows) {
    return toExperts(routing.ep, rows, counts);
  };
  Quantized own = prepareRows(routes);
  Tensor rows = shareAmongShards(send(own.codes));
  Tensor factors =
      dynamicScales ? shareAmongShards(send(own.scales)) : Tensor();
  if (expandScales)
    store(expandScales, "their weights",
          send(routing.weigh(expertScales, routes)
                   .reshape({std::ssize(routes.ids), 1})
                   .gather(routes.travelling)));
  writeCounts(routes, counts.bySource);
  store(expandX, "them", rows);
  if (factors)
    store(dynamicScales, "their scales", factors);
}

Task moeDistributeDispatch(Call &call) { return Dispatch(call); }

} // namespace mc2::cann
