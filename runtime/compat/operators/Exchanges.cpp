#include "runtime/compat/operators/Exchanges.h"

#include "runtime/compat/operators/Kernels.h"
#include "runtime/support/Sizes.h"

#include <numeric>

namespace mc2::cann {

using namespace runtime;

int64_t sumOf(const Shape &counts) {
  return std::reduce(counts.begin(), counts.end());
}

Shape offsetsOf(const Shape &counts) {
  Shape offsets(counts.size());
  std::exclusive_scan(counts.begin(), counts.end(), offsets.begin(),
                      int64_t{0});
  return offsets;
}

static Shape times(Shape counts, int64_t factor) {
  for (int64_t &count : counts)
    count *= factor;
  return counts;
}

void agreeOn(Group group, const std::string &text) {
  check(mc2_comm_label_next_call(group.comm, text.c_str()));
}

/// Ranks may differ along `freeAxis`.
static void agreeOnShape(Group group, const Tensor &x, int freeAxis) {
  Shape shape = x.sizes;
  if (freeAxis >= 0)
    shape[freeAxis] = any;
  agreeOn(group,
          fmt::format("{} of the shape {}", nameOf(x.type), describe(shape)));
}

Shape gatherSizes(Group group, int64_t size) {
  Shape sizes(mc2_comm_size(group.comm));
  check(mc2_all_gather(group.comm, &size, sizes.data(), 1, MC2_I64));
  return sizes;
}

std::vector<int64_t> largest(Group group, const std::vector<int64_t> &values) {
  std::vector<int64_t> result(values.size());
  check(mc2_all_reduce(group.comm, values.data(), result.data(),
                       std::ssize(values), MC2_I64, MC2_MAX));
  return result;
}

Tensor allReduce(Group group, const Tensor &x) {
  Tensor sum = Tensor::empty(x.type, x.sizes);
  agreeOnShape(group, x, -1);
  check(mc2_all_reduce(group.comm, x.dense().data(), sum.data(), x.elements(),
                       sum.view().dtype, MC2_SUM));
  return sum;
}

Tensor allGather(Group group, const Tensor &x) {
  agreeOnShape(group, x, 0);
  Shape rows = gatherSizes(group, x.size(0)), shape = x.sizes;
  shape.front() = sumOf(rows);
  Tensor all = Tensor::empty(x.type, shape);
  Shape bytes = times(
      rows, all.elements() == 0 ? 0 : all.strides.front() * x.elementBytes());
  check(mc2_all_gather_v(group.comm, x.dense().data(), all.data(), bytes.data(),
                         offsetsOf(bytes).data(), MC2_U8));
  return all;
}

int64_t ownShare(Group group, int64_t total) {
  return evenShare(total, static_cast<int>(group.size),
                   static_cast<int>(group.rank));
}

static Shape sharesOf(Group group, int64_t total) {
  Shape shares;
  for (group.rank = 0; group.rank < group.size; ++group.rank)
    shares.push_back(ownShare(group, total));
  return shares;
}

Tensor ownRows(Group group, const Tensor &x) {
  Shape shares = sharesOf(group, x.size(0));
  return x.slice(0, offsetsOf(shares)[group.rank], shares[group.rank]);
}

Tensor allToAll(Group group, const Tensor &x) {
  agreeOnShape(group, x, 1);
  Shape widths = gatherSizes(group, x.size(1));
  int64_t rows = ownShare(group, x.size(0));
  Shape sent = times(sharesOf(group, x.size(0)), x.size(1) * x.elementBytes());
  Shape received = times(widths, rows * x.elementBytes());
  Tensor blocks = Tensor::empty(x.type, {rows * sumOf(widths)});
  check(mc2_all_to_all_v(group.comm, x.dense().data(), sent.data(),
                         offsetsOf(sent).data(), blocks.data(), received.data(),
                         offsetsOf(received).data(), MC2_U8));
  Tensor result = Tensor::empty(x.type, {rows, sumOf(widths)});
  for (int64_t column = 0; int64_t width : widths) {
    result.slice(1, column, width)
        .assign(blocks.slice(0, column * rows, width * rows));
    column += width;
  }
  return result;
}

/// The kernels move words of four bytes, so rows are padded to those.
static Tensor moveRows(const std::string &op, Group group, const Tensor &rows,
                       const ExpertCounts &counts, const Tensor &arriving) {
  // The kernel would compare the ranks' words first, and report those.
  agreeOnShape(group, rows, 0);
  check(mc2_barrier(group.comm));
  int64_t perWord = 4 / rows.elementBytes(), columns = rows.size(1);
  int64_t words = ceilDiv(columns, perWord);
  auto asWords = [&](const Tensor &own) {
    Tensor view = Tensor::describing(ACL_FLOAT, {own.size(0), words});
    view.storage = own.storage;
    return view;
  };
  Tensor padded = Tensor::zeros(rows.type, {rows.size(0), words * perWord});
  padded.slice(1, 0, columns).assign(rows);
  Tensor moved =
      Tensor::empty(rows.type, {sumOf(arriving.integers()), words * perWord});
  runKernel(
      op, group.comm,
      {asWords(padded), counts.byExpert, counts.bySource, asWords(moved)});
  return moved.slice(1, 0, columns);
}

Tensor toExperts(Group group, const Tensor &rows, const ExpertCounts &counts) {
  return moveRows("all_to_all_v_to_experts", group, rows, counts,
                  counts.bySource);
}

Tensor fromExperts(Group group, const Tensor &rows,
                   const ExpertCounts &counts) {
  return moveRows("all_to_all_v_from_experts", group, rows, counts,
                  counts.byExpert);
}

} // namespace mc2::cann
