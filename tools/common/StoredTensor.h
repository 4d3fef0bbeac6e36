// A tensor as it lies in a file.
#ifndef MC2_TOOLS_COMMON_STOREDTENSOR_H
#define MC2_TOOLS_COMMON_STOREDTENSOR_H

#include "tools/common/Tensor.h"

#include <span>

namespace mc2::harness {

struct StoredTensor {
  /// Dense: row-major, or with `columnMajor` the other way round. Fails unless
  /// `available` has room for it. `name` is for messages.
  StoredTensor(std::string_view name, mc2_dtype type, Shape shape,
               std::span<const std::byte> available);

  int64_t bytes() const;
  std::string_view typeName() const;
  /// The type that holds its values; for f64, which none does, f32.
  mc2_dtype nearestType() const;
  /// Whether `target` holds all values of its type.
  bool fitsIn(mc2_dtype target) const;

  /// Reverses its dimensions.
  void transpose();
  /// Numbers are rounded to a float type, and must be within its range. An
  /// integer type must hold them exactly, and takes no floats.
  Tensor convert(mc2_dtype target) const;

  std::string name;

  mc2_dtype type;
  Shape shape;
  const std::byte *data;
  bool columnMajor = false;
  bool bigEndian = false;
  /// In a mask, a very negative number means the same as -infinity.
  bool isMask = false;
  /// Otherwise, a u8 is a number.
  bool holdsTruthValues = false;
  /// Keeps `data` mapped.
  std::shared_ptr<runtime::Mapping> file;
};

} // namespace mc2::harness

#endif // MC2_TOOLS_COMMON_STOREDTENSOR_H
