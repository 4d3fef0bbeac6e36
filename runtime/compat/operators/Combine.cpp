// Brings the experts' rows home, and gives each token their weighted sum.
#include "runtime/compat/operators/Exchanges.h"
#include "runtime/compat/operators/Kernels.h"
#include "runtime/compat/operators/Operators.h"
#include "runtime/compat/operators/Routing.h"

#include <numeric>

namespace mc2::cann {

using namespace runtime;

namespace {

class Combine {
public:
  explicit Combine(Call &call);
  void operator()() const;

private:
  Tensor countSources() const;
  Tensor sumShards(int64_t own) const;
  Tensor bringHome(const Routes &routes) const;
  void addExpertsAtHome(const Routes &routes, const Tensor &rows) const;

  Routing routing;
  bool travelsAsInt8;
  Tensor expandX, epCounts, weights, sharedX, originalX, alpha1, alpha2,
      constants, x;
  // For the form with a norm.
  Tensor residual, gamma, norm, rstd;
  double epsilon;
};

} // namespace

Combine::Combine(Call &call)
    : routing(call), travelsAsInt8(call.integer("commQuantMode") == 2),
      expandX(call.tensor("expandX", floats, {any, any})),
      epCounts(call.atLeast("epSendCounts", wholeNumbers,
                            routing.ep.size * routing.ownExperts())),
      epsilon(call.real("normEps", 1e-6)) {
  call.refuse({"activationScale", "weightScale", "groupList", "outDtype"},
              "rows that come quantised");
  if (!travelsAsInt8)
    call.refuse({"commQuantMode"},
                "a transfer in another type than int8, which is 2");
  // With an empty tensor for their weights, the rows are only added up.
  Shape choices{routing.tokens(), routing.routedChoices()};
  weights = call.tensor("expertScales", {ACL_FLOAT}).elements() == 0
                ? Tensor::scalar(1.0F).broadcast(choices)
                : call.tensor("expertScales", {ACL_FLOAT}, choices);
  Types type{expandX.type};
  int64_t tokens = routing.tokens(), columns = expandX.size(1);
  sharedX = call.optionalRows("sharedExpertX", type, tokens, columns);
  x = call.rows("xOut", type, tokens, columns);
  if (routing.firstShared > routing.firstCopy)
    originalX = call.rows("oriX", type, tokens, columns);
  if (int64_t count = routing.firstShared - routing.firstConstant; count != 0) {
    // An expert has one factor for all columns, or one for each.
    auto readFactors = [&](std::string_view name) {
      return call.tensor(name, type,
                         call.tensor(name, type).dims() == 1
                             ? Shape{count}
                             : Shape{count, columns});
    };
    alpha1 = readFactors("constExpertAlpha1");
    alpha2 = readFactors("constExpertAlpha2");
    constants = call.tensor("constExpertV", type, {count, columns});
  }
  if (!call.flag("addsRmsNorm"))
    return;
  residual = call.rows("residualX", type, tokens, columns);
  gamma = call.tensor("gamma", type, {columns});
  norm = call.rows("yOut", type, tokens, columns);
  rstd = call.rows("rstdOut", {ACL_FLOAT}, tokens, 1);
}

/// The dispatch gave running sums, through the ranks within each expert.
Tensor Combine::countSources() const {
  Shape counts =
      epCounts.slice(0, 0, routing.ep.size * routing.ownExperts()).integers();
  std::adjacent_difference(counts.begin(), counts.end(), counts.begin());
  for (size_t index = 0; index < counts.size(); ++index)
    if (counts[index] < 0)
      reject("the counts must be running sums, as a dispatch gives them, but "
             "element {} is {} less than the one before",
             index, -counts[index]);
  return Tensor::of(counts)
      .reshape({routing.ownExperts(), routing.ep.size})
      .transposed();
}

Tensor Combine::sumShards(int64_t own) const {
  Shape rows = routing.tp.comm ? gatherSizes(routing.tp, own) : Shape{own};
  if (sumOf(rows) > expandX.size(0))
    reject("the counts are for {} rows, but the experts have {}", sumOf(rows),
           expandX.size(0));
  Tensor all = expandX.slice(0, 0, sumOf(rows)).dense();
  if (!routing.tp.comm)
    return all;
  for (int64_t &count : rows)
    count *= all.size(1);
  Tensor sum = Tensor::empty(all.type, {own, all.size(1)});
  check(mc2_reduce_scatter_v(routing.tp.comm, all.data(), rows.data(),
                             ownFirstOffsets(routing.tp, rows).data(),
                             sum.data(), sum.view().dtype, MC2_SUM));
  return sum;
}

/// A row for each choice that has travelled.
Tensor Combine::bringHome(const Routes &routes) const {
  ExpertCounts counts{Tensor::of(routes.byPlace), countSources()};
  Tensor rows = sumShards(sumOf(counts.bySource.integers()));
  if (!travelsAsInt8)
    return fromExperts(routing.ep, rows, counts);
  // As in CANN, each run of 8 has a scale.
  int64_t run = std::gcd(rows.size(1), 8);
  Quantized sent = quantizeRuns(rows, ACL_INT8, run);
  Tensor codes = fromExperts(routing.ep, sent.codes, counts);
  return convert(
      scaleBlocks(codes, fromExperts(routing.ep, sent.scales, counts), 1, run),
      rows.type);
}

void Combine::addExpertsAtHome(const Routes &routes, const Tensor &rows) const {
  Tensor original = originalX.asMatrix();
  Shape choices, tokens, experts;
  for (int64_t choice = 0; choice < rows.size(0); ++choice) {
    int64_t id = routes.ids[choice], token = choice / routing.choices();
    if (id >= routing.firstCopy && id < routing.firstConstant)
      rows[choice].assign(original[token]);
    if (id < routing.firstConstant || id >= routing.firstShared)
      continue;
    choices.push_back(choice);
    tokens.push_back(token);
    experts.push_back(id - routing.firstConstant);
  }
  if (choices.empty())
    return;
  Shape shape{std::ssize(choices), rows.size(1)};
  auto ofChoices = [&](const Tensor &table) {
    return table.gather(experts)
        .reshape({shape[0], table.dims() == 1 ? 1 : shape[1]})
        .broadcast(shape);
  };
  Tensor results = compute("moe_constant_experts",
                           {original.gather(tokens), ofChoices(alpha1),
                            ofChoices(alpha2), ofChoices(constants)},
                           rows.type, shape);
  for (int64_t index = 0; int64_t choice : choices)
    rows[choice].assign(results[index++]);
}

void Combine::operator()() const {
  Routes routes = routing.route();
  Tensor arrived = bringHome(routes);
  int64_t tokens = routing.tokens(), columns = expandX.size(1);
  Tensor rows = Tensor::zeros(x.type, {tokens * routing.choices(), columns});
  for (int64_t index = 0; int64_t choice : routes.travelling)
    rows[choice].assign(arrived[index++]);
  addExpertsAtHome(routes, rows);
  Tensor sum = compute("moe_sum_choices",
                       {rows.reshape({tokens, routing.choices(), columns}),
                        routing.weigh(weights, routes), sharedX.asMatrix(),
                        residual.asMatrix()},
                       x.type, {tokens, columns});
  if (norm) {
    norm.assign(rmsNorm(sum, gamma, epsilon));
    rstd.assign(compute(
        "inverse_rms",
        {convert(sum, ACL_FLOAT), Tensor::scalar(static_cast<float>(epsilon))},
        ACL_FLOAT, {tokens}));
  }
  x.assign(sum);
}

Task moeDistributeCombine(Call &call) { return Combine(call); }

Task moeDistributeCombineAddRmsNorm(Call &call) {
  call.add("addsRmsNorm", int64_t{1});
  return Combine(call);
}

} // namespace mc2::cann
