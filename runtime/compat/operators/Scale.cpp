#include "runtime/compat/operators/Scale.h"

#include "runtime/compat/operators/Kernels.h"
#include "runtime/support/Sizes.h"

namespace mc2::cann {

using namespace runtime;

/// Scales in e8m0 are for runs of 32 along K, and come in pairs.
static constexpr int64_t mxRun = 32;

/// `field` counts the 16 bits of `groupSize` that hold a size: K, N, and then
/// M. If those are 0, the blocks must divide the dimension.
static int64_t blockSize(const Call &call, int field, int64_t size,
                         int64_t blocks) {
  int64_t given =
      call.integer("groupSize", 0, INT64_MAX) >> 16 * field & 0xFFFF;
  if (given == 0 && blocks != 0 && size % blocks == 0)
    given = std::max<int64_t>(size / blocks, 1);
  return given != 0 && ceilDiv(size, given) == blocks ? given : 0;
}

Scale Scale::ofTokens(const Call &call, std::string_view name,
                      const Tensor &values, const Tensor &x) {
  if (!values)
    return {};
  int64_t m = x.rows(), k = x.size(-1), pairs = ceilDiv(k, 2 * mxRun);
  if (values.type == ACL_FLOAT8_E8M0) {
    if (values.dims() < 3 || values.size(-1) != 2 || values.size(-2) != pairs ||
        values.rows() != m * pairs)
      call.refuseShape(name, values, describe({m, pairs, 2}));
    return {values, 1, mxRun, {m, ceilDiv(k, mxRun)}};
  }
  if (values.elements() == 1)
    return {values, whole, whole, {1, 1}};
  bool hasLeadingShape =
      std::ranges::equal(values.sizes, std::span(x.sizes).first(x.dims() - 1));
  if (values.elements() == m &&
      (values.dims() == 1 || values.size(-1) == 1 || hasLeadingShape))
    return {values, 1, whole, {m, 1}};
  Scale scale{values,
              blockSize(call, 2, m, values.rows()),
              blockSize(call, 0, k, values.size(-1)),
              {values.rows(), values.size(-1)}};
  if (values.dims() < 2 || scale.rows == 0 || scale.columns == 0)
    call.refuseShape(
        name, values,
        fmt::format(
            "one element, one for each of {} rows, or one for each block of {}",
            m, describe({m, k})));
  return scale;
}

Scale Scale::ofWeights(const Call &call, std::string_view name,
                       const Tensor &values, const Tensor &w) {
  if (!values)
    return {};
  int64_t k = w.size(0), n = w.size(1), pairs = ceilDiv(k, 2 * mxRun);
  if (values.type == ACL_FLOAT8_E8M0) {
    if (values.sizes != Shape{pairs, n, 2})
      call.refuseShape(name, values, describe({pairs, n, 2}));
    return {values.permute({0, 2, 1}), mxRun, 1, {ceilDiv(k, mxRun), n}};
  }
  if (values.elements() == 1)
    return {values, whole, whole, {1, 1}};
  if (values.rows() == 1 && values.size(-1) == n)
    return {values, whole, 1, {1, n}};
  Scale scale{values, blockSize(call, 0, k, values.rows()),
              blockSize(call, 1, n, values.size(-1)), values.sizes};
  if (values.dims() != 2 || scale.rows == 0 || scale.columns == 0)
    call.refuseShape(name, values,
                     fmt::format("one element, one for each of {} columns, or "
                                 "one for each block of {}",
                                 n, describe(w.sizes)));
  return scale;
}

/// An int64 has a float's bits in its low word, and an e8m0 is an exponent.
static Tensor decode(const Tensor &values) {
  if (isAmong(values.type, floats))
    return convert(values, ACL_FLOAT);
  std::vector<int64_t> bits = values.integers();
  if (values.type == ACL_FLOAT8_E8M0)
    for (int64_t &each : bits) {
      each &= 0xFF;
      // The ends are 2^-127, which is subnormal, and NaN.
      each = each << 23 | (each == 0 || each == 0xFF ? 1 << 22 : 0);
    }
  return Tensor::of(bits, ACL_FLOAT);
}

Tensor Scale::matrix() const {
  Tensor all = decode(values);
  if (values.type != ACL_FLOAT8_E8M0)
    return all.reshape(shape);
  // The last pair may be only half used.
  Shape padded = shape;
  int axis = columns == mxRun;
  padded[axis] = roundUp(shape[axis], 2);
  return all.reshape(padded).slice(axis, 0, shape[axis]);
}

Scale Scale::byRow(int64_t count) const {
  if (!*this)
    return {};
  Shape blocks(count);
  for (int64_t row = 0; row < count; ++row)
    blocks[row] = row / rows;
  Tensor each = matrix().gather(blocks);
  return {each, 1, columns, each.sizes};
}

Scale Scale::moved(const std::function<Tensor(const Tensor &)> &move) const {
  if (!*this)
    return {};
  Tensor result = move(values);
  return {result, 1, columns, result.sizes};
}

Tensor Scale::apply(const Tensor &x) const {
  if (*this)
    return scaleBlocks(x, matrix(), rows, columns);
  if (isAmong(x.type, floats))
    return convert(x, ACL_FLOAT);
  return scaleBlocks(x, Tensor::scalar(1.0F).reshape({1, 1}), whole, whole);
}

} // namespace mc2::cann
