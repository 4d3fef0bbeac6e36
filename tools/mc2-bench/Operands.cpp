#include "tools/mc2-bench/Operands.h"

#include "runtime/support/Error.h"
#include "runtime/support/Sizes.h"

#include <cmath>

namespace mc2::bench {

using namespace harness;
using namespace runtime;

void checkResult(std::string_view contender, const Matmul &problem,
                 const Tensor &y, int64_t firstRow) {
  int64_t depth = problem.depth(), columns = problem.columns();
  int64_t count = elementCount(y.shape());
  for (int64_t index = count - 1; index >= 0; index -= count / 127 + 1) {
    int64_t row = firstRow + index / columns, column = index % columns;
    double sum = 0, magnitude = 0;
    for (int64_t k = 0; k < depth; ++k) {
      double term =
          double{problem.x.get(row * depth + k)} *
          problem.w.get(problem.layout == Layout::NByK ? column * depth + k
                                                       : k * columns + column);
      sum += term;
      magnitude += std::abs(term);
    }
    double tolerance =
        1e-5 * magnitude + (y.type() == MC2_F32 ? 0 : std::abs(sum) / 128);
    if (!(std::abs(y.get(index) - sum) <= tolerance))
      fail(MC2_SYSTEM_ERROR, "{} gives {} for element {}, which is {}",
           contender, y.get(index), index, sum);
  }
}

std::function<void()> Operands::prepareChecked(const Peer &peer,
                                               const MatmulCase &each) {
  if (!peer.prepare)
    return {};
  Shape shape{each.depth, each.columns};
  if (each.layout == Layout::NByK)
    std::swap(shape[0], shape[1]);
  if (copies.empty() || copies[0].shape() != shape ||
      copies[0].type() != each.type)
    copies = {sample(2, each.type, shape)};

  Tensor x = sample(1, each.type, {each.rows, each.depth});
  Tensor y(each.type, {each.rows, each.columns});
  size_t count =
      each.isDecode() ? ceilDiv(uncachedBytes(), each.weightBytes()) : 1;
  std::vector<std::function<void()>> calls;
  while (calls.size() < count) {
    if (copies.size() == calls.size())
      copies.push_back(copies[0].slice(0, 0, shape[0]));
    Matmul problem{x, copies[calls.size()], each.threads, each.layout};
    if (!calls.emplace_back(peer.prepare(problem, y)))
      return {};
  }
  calls.back()();
  checkResult(peer.name, {x, copies[0], each.threads, each.layout}, y);
  return [call = inRotation(std::move(calls)), x, y] { call(); };
}

} // namespace mc2::bench
