// A matmul on operands of any kind, alone or with a sum over ranks.
#ifndef MC2_RUNTIME_COMPAT_OPERATORS_PRODUCT_H
#define MC2_RUNTIME_COMPAT_OPERATORS_PRODUCT_H

#include "runtime/compat/operators/Scale.h"

namespace mc2::cann {

inline constexpr Types operandTypes = floats + lowBits + Types{ACL_INT4};

struct Product {
  enum class Kind {
    Floats,
    /// The weights are integers, with scales and offsets in the type of x.
    QuantizedWeights,
    /// The integers are added up exactly, and then scaled.
    Int8,
    /// Both operands are scaled in f32, and then multiplied as floats.
    Scaled,
  };

  /// Takes all but x and its scale from x2, bias and their like. `type` is that
  /// of the result.
  static Product read(const Call &call, const Tensor &x, const Scale &xScale,
                      aclDataType type);
  /// The same, with x1 too.
  static Product read(const Call &call, aclDataType type);
  /// `names` are those of x, w and w's scale.
  static Product of(const Call &call, std::array<std::string_view, 3> names,
                    Tensor x, Scale xScale, Tensor w, Scale wScale,
                    aclDataType type);

  int64_t rows() const { return x.rows(); }
  int64_t columns() const { return w.size(1); }

  Tensor local() const { return local(type); }
  Tensor local(aclDataType resultType) const;
  /// Every rank's bias and term count. `residual` counts once.
  Tensor allReduce(Group group, const Tensor &residual = {}) const;
  Tensor reduceScatter(Group group) const;

  Kind kind = Kind::Floats;
  aclDataType type = ACL_FLOAT;
  /// `term` has the shape of the result, and is added last.
  Tensor x, w, bias, term, wOffset;
  Scale xScale, wScale;

private:
  bool needsF32() const;
  Product lowered(aclDataType kernelType) const;
  Tensor sumOverRanks(Group group, bool scatters, const Tensor &residual) const;
  Tensor run(const std::string &op, mc2_comm *comm, int64_t resultRows) const;
};

} // namespace mc2::cann

#endif // MC2_RUNTIME_COMPAT_OPERATORS_PRODUCT_H
