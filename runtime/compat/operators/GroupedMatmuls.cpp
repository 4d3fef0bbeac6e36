// The experts' matmuls, after their rows have come or before they go home.
#include "runtime/compat/operators/Exchanges.h"
#include "runtime/compat/operators/Kernels.h"
#include "runtime/compat/operators/Operators.h"
#include "runtime/compat/operators/Product.h"

namespace mc2::cann {

using namespace runtime;

namespace {

/// What both directions have.
struct Experts {
  /// `atHome` and `withExperts` are the names of the two lists of counts.
  Experts(Call &call, std::string_view output, std::string_view atHome,
          std::string_view withExperts);

  bool isQuantized() const { return !isAmong(w.type, floats); }
  /// Each expert's product of its run of `rows`, whose scales are by row.
  Tensor multiply(const Tensor &rows, const Scale &scale) const;
  void finish(const Tensor &result) const;

  Group group;
  Tensor x, w, y, sharedY;
  Scale xScale;
  Shape byExpert, bySource;
  std::vector<Product> products;
  std::optional<Product> shared;
};

} // namespace

static Shape readCounts(const Call &call, std::string_view name,
                        int64_t length) {
  Shape counts = call.list(name);
  if (std::ssize(counts) != length)
    reject("{} has {} counts, but must have {}: one for each rank and each of "
           "its experts",
           call.spell(name), counts.size(), length);
  for (int64_t count : counts)
    if (count < 0 || count > INT32_MAX)
      reject("{} has the count {}", call.spell(name), count);
  return counts;
}

static std::optional<Product> readSharedExpert(const Call &call) {
  if (!call.has("mmX") && !call.has("mmWeight"))
    return std::nullopt;
  Tensor x = call.tensor("mmX", floats + lowBits, {any, any});
  Tensor w = call.tensor("mmWeight", floats + lowBits, {any, any});
  Tensor scales = call.optional("mmWeightScale", scaleTypes);
  if (call.flag("transMmWeight")) {
    w = w.transposed();
    scales = scales.dims() == 3 ? scales.permute({1, 0, 2}) : scales;
  }
  return Product::of(call, {"mmX", "mmWeight", "mmWeightScale"}, x,
                     Scale::ofTokens(call, "mmXScale",
                                     call.optional("mmXScale", scaleTypes), x),
                     w, Scale::ofWeights(call, "mmWeightScale", scales, w),
                     call.tensor("mmY", floats).type);
}

Experts::Experts(Call &call, std::string_view output, std::string_view atHome,
                 std::string_view withExperts)
    : group(call.group(call.either("group", "hcom"), "epWorldSize")),
      x(call.tensor("gmmX", floats + lowBits, {any, any})),
      w(call.tensor("gmmWeight", floats + lowBits, {any, any, any})),
      y(call.tensor(output, floats, {any, any})),
      xScale(Scale::ofTokens(call, "gmmXScale",
                             call.optional("gmmXScale", scaleTypes), x)),
      shared(readSharedExpert(call)) {
  call.refuse({"sendCountsTensor", "recvCountsTensor"},
              "counts beside the lists");
  call.refuse({"commQuantScale", "commQuantMode"}, "a quantised result");
  Tensor scales = call.optional("gmmWeightScale", scaleTypes);
  if (call.flag("transGmmWeight")) {
    w = w.transposed();
    scales = scales.dims() == 4 ? scales.permute({0, 2, 1, 3}) : scales;
  }
  int64_t experts = w.size(0);
  bySource = readCounts(call, withExperts, group.size * experts);
  // Unlike in CANN, other ranks may hold other numbers of experts.
  byExpert =
      readCounts(call, atHome,
                 call.flag("unevenShares") ? std::ssize(call.list(atHome))
                                           : group.size * experts);
  bool isEachOwn = scales && scales.elements() != 1;
  if (isEachOwn && scales.size(0) != experts)
    call.refuseShape(
        "gmmWeightScale", scales,
        fmt::format("one element, or {} in its first dimension", experts));
  for (int64_t expert = 0; expert < experts; ++expert)
    products.push_back(Product::of(
        call, {"gmmX", "gmmWeight", "gmmWeightScale"}, x, xScale, w[expert],
        Scale::ofWeights(call, "gmmWeightScale",
                         isEachOwn ? scales[expert] : scales, w[expert]),
        y.type));
  if (shared)
    sharedY = call.tensor("mmY", floats, {shared->rows(), shared->columns()});
}

static ExpertCounts countsOf(const Experts &experts) {
  return {Tensor::of(experts.byExpert),
          Tensor::of(experts.bySource)
              .reshape({experts.group.size, experts.w.size(0)})};
}

Tensor Experts::multiply(const Tensor &rows, const Scale &scale) const {
  Tensor result = Tensor::empty(y.type, {rows.size(0), w.size(2)});
  Tensor bySourceOf = countsOf(*this).bySource.transposed();
  for (int64_t expert = 0, first = 0; expert < w.size(0); ++expert) {
    int64_t count = sumOf(bySourceOf[expert].integers());
    auto own = [&](const Tensor &all) { return all.slice(0, first, count); };
    Product product = products[expert];
    product.x = own(rows);
    product.xScale = scale.moved(own);
    own(result).assign(product.local());
    first += count;
  }
  return result;
}

void Experts::finish(const Tensor &result) const {
  if (shared)
    sharedY.assign(shared->local());
  y.assign(result);
}

Task allToAllVGroupedMatmul(Call &call) {
  Experts experts(call, "gmmY", "sendCounts", "recvCounts");
  int64_t arriving = sumOf(experts.bySource), depth = experts.x.size(1);
  call.tensor("gmmX", operandTypes, {sumOf(experts.byExpert), any});
  call.tensor("gmmY", floats, {arriving, experts.w.size(2)});
  Tensor permuted =
      call.flag("permuteOutFlag")
          ? call.tensor("permuteOut", {experts.x.type}, {arriving, depth})
          : Tensor();
  return [=] {
    ExpertCounts counts = countsOf(experts);
    Tensor rows, y;
    if (experts.isQuantized()) {
      auto send = [&](const Tensor &own) {
        return toExperts(experts.group, own, counts);
      };
      rows = send(experts.x);
      y = experts.multiply(rows,
                           experts.xScale.byRow(experts.x.size(0)).moved(send));
    } else {
      rows = permuted ? Tensor::empty(permuted.type, permuted.sizes) : Tensor();
      y = Tensor::empty(experts.y.type, experts.y.sizes);
      runKernel(
          "all_to_all_v_grouped_matmul", experts.group.comm,
          {experts.x, experts.w, counts.byExpert, counts.bySource, y, rows});
    }
    experts.finish(y);
    permuted.assign(rows);
  };
}

Task groupedMatmulAllToAllV(Call &call) {
  Experts experts(call, "y", "recvCounts", "sendCounts");
  call.tensor("gmmX", operandTypes, {sumOf(experts.bySource), any});
  call.tensor("y", floats, {sumOf(experts.byExpert), experts.w.size(2)});
  return [=] {
    ExpertCounts counts = countsOf(experts);
    if (experts.isQuantized())
      return experts.finish(fromExperts(
          experts.group,
          experts.multiply(experts.x, experts.xScale.byRow(experts.x.size(0))),
          counts));
    Tensor y = Tensor::empty(experts.y.type, experts.y.sizes);
    runKernel("grouped_matmul_all_to_all_v", experts.group.comm,
              {experts.x, experts.w, counts.byExpert, counts.bySource, y});
    experts.finish(y);
  };
}

} // namespace mc2::cann
