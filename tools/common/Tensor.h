// Tensors that own their memory, for tools.
#ifndef MC2_TOOLS_COMMON_TENSOR_H
#define MC2_TOOLS_COMMON_TENSOR_H

#include "mc2/runtime.h"
#include "runtime/support/Handles.h"

#include <memory>
#include <string>
#include <vector>

namespace mc2::harness {

using Shape = std::vector<int64_t>;

int64_t elementCount(const Shape &shape);

/// Dense and row-major. Copies share the memory.
class Tensor {
public:
  enum class Memory { Private, SharedWithChildren };
  /// Zeroed.
  Tensor(mc2_dtype type, Shape shape, Memory memory = Memory::Private);

  mc2_dtype type() const { return dtype; }
  const Shape &shape() const { return sizes; }
  std::byte *data() const { return storage->data(); }
  int64_t bytes() const;

  /// For floats.
  float get(int64_t index) const;
  /// Rounds once, to nearest even.
  void set(int64_t index, double value);
  /// For integers.
  int64_t getInteger(int64_t index) const;
  /// Returns whether the type holds `value`; u8 holds only truth values.
  bool setInteger(int64_t index, int64_t value);

  Tensor reshaped(Shape shape) const;
  /// A copy of `size` positions along `axis`.
  Tensor slice(int axis, int64_t offset, int64_t size) const;
  /// The reverse: copies the dense elements at `part` into those positions.
  void setSlice(int axis, int64_t offset, int64_t size, const std::byte *part);

  mc2_tensor view() const;

private:
  template <typename Copy>
  void forEachRun(int axis, int64_t offset, int64_t size, Copy copy) const;

  mc2_dtype dtype;
  Shape sizes;
  std::shared_ptr<runtime::Mapping> storage;
};

float widenBf16(uint16_t bits);
float widenF16(uint16_t bits);
float widenFp8(uint8_t bits, mc2_dtype type);

/// Reads a little-endian integer of `type`.
int64_t readInteger(mc2_dtype type, const std::byte *at);

/// The first 16 hex digits of SHA-256 over the elements as little-endian f32,
/// or over the bytes of integers.
std::string digest(const Tensor &tensor);

/// The test values of the numerics contract: both signs, from 2^-6 up to 4.
Tensor sample(uint64_t seed, mc2_dtype type, const Shape &shape);

} // namespace mc2::harness

#endif // MC2_TOOLS_COMMON_TENSOR_H
