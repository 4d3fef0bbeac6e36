// The scales of a quantised matrix, in any of the forms that CANN takes.
#ifndef MC2_RUNTIME_COMPAT_OPERATORS_SCALE_H
#define MC2_RUNTIME_COMPAT_OPERATORS_SCALE_H

#include "runtime/compat/operators/Call.h"

namespace mc2::cann {

inline constexpr Types scaleTypes{ACL_FLOAT, ACL_BF16,   ACL_FLOAT16,
                                  ACL_INT64, ACL_UINT64, ACL_FLOAT8_E8M0};

/// Each block of `rows` by `columns` elements has one.
struct Scale {
  /// In a block's size: all of that dimension.
  static constexpr int64_t whole = INT32_MAX;

  /// These two find the form from the shape, and from the call's `groupSize`.
  /// `name` is for messages. Without `values`, there is no scale.
  static Scale ofTokens(const Call &call, std::string_view name,
                        const Tensor &values, const Tensor &x);
  static Scale ofWeights(const Call &call, std::string_view name,
                         const Tensor &values, const Tensor &w);

  explicit operator bool() const { return static_cast<bool>(values); }
  /// As f32, with one row and one column for each block.
  Tensor matrix() const;
  /// The same with a row for each of `count` rows, so that they can travel
  /// with those.
  Scale byRow(int64_t count) const;
  /// For scales that are by row: those that `move` makes of them.
  Scale moved(const std::function<Tensor(const Tensor &)> &move) const;
  /// x in f32, scaled.
  Tensor apply(const Tensor &x) const;

  Tensor values;
  int64_t rows = whole, columns = whole;
  /// That of `matrix`.
  Shape shape;
};

} // namespace mc2::cann

#endif // MC2_RUNTIME_COMPAT_OPERATORS_SCALE_H
