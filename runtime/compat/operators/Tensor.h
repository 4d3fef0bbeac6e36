// Strided views of memory, with CANN's element types. They only move elements.
#ifndef MC2_RUNTIME_COMPAT_OPERATORS_TENSOR_H
#define MC2_RUNTIME_COMPAT_OPERATORS_TENSOR_H

#include "acl/acl_base.h"
#include "mc2/runtime.h"

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace mc2::cann {

using Shape = std::vector<int64_t>;

/// "(2, 3)". A size of -1 stands for any.
std::string describe(const Shape &shape);
std::string_view nameOf(aclDataType type);
/// Null for a type that kernels do not take.
std::optional<mc2_dtype> toDType(aclDataType type);
aclDataType toAclType(mc2_dtype type, bool isBool);

/// The views of a tensor share this, so its address can be set after they are
/// made.
struct Storage {
  std::byte *address = nullptr;
  std::unique_ptr<std::byte[]> owned;
};

/// One that is made by default stands for a tensor that is left out.
struct Tensor {
  /// It has no memory, and serves to check a shape before there are elements.
  static Tensor describing(aclDataType type, Shape sizes);
  static Tensor empty(aclDataType type, Shape sizes);
  static Tensor zeros(aclDataType type, Shape sizes);
  static Tensor of(std::span<const int64_t> values,
                   aclDataType type = ACL_INT64);
  static Tensor scalar(int64_t value);
  static Tensor scalar(float value);

  explicit operator bool() const { return storage != nullptr; }
  int dims() const { return static_cast<int>(sizes.size()); }
  /// A negative axis counts from the end.
  int64_t size(int axis) const {
    return sizes.at(axis < 0 ? axis + dims() : axis);
  }
  int64_t elements() const;
  /// The product of all sizes but the last.
  int64_t rows() const;
  int64_t elementBytes() const;
  bool isDense() const;

  // These are views, and need no memory yet.
  Tensor permute(const std::vector<int> &axes) const;
  Tensor transposed() const;
  Tensor slice(int axis, int64_t begin, int64_t count) const;
  Tensor operator[](int64_t index) const;
  Tensor broadcast(const Shape &shape) const;

  // These copy if they must. A tensor that is left out stays so.
  Tensor dense() const;
  Tensor reshape(Shape shape) const;
  Tensor asMatrix() const {
    return *this ? reshape({rows(), size(-1)}) : *this;
  }
  /// int4 becomes int8. Other types stay as they are.
  Tensor unpacked() const;
  /// The rows with these numbers.
  Tensor gather(std::span<const int64_t> numbers) const;
  /// The elements of an integer or boolean tensor.
  std::vector<int64_t> integers() const;

  /// Of the elements. It is not negative.
  int64_t hash() const;

  /// `source` has the same type, and as many elements. This does nothing to a
  /// tensor that is left out.
  void assign(const Tensor &source) const;
  /// Fills the first rows, and makes the rest zero.
  void assignFront(const Tensor &source) const;

  std::byte *data() const;
  mc2_tensor view() const;

  aclDataType type = ACL_DT_UNDEFINED;
  Shape sizes, strides;
  int64_t offset = 0;
  std::shared_ptr<Storage> storage;
};

} // namespace mc2::cann

#endif // MC2_RUNTIME_COMPAT_OPERATORS_TENSOR_H
