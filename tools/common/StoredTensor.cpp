#include "tools/common/StoredTensor.h"

#include "abi/ElementTypes.h"
#include "runtime/kernel/Arguments.h"
#include "runtime/support/Error.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

namespace mc2::harness {

using namespace runtime;

StoredTensor::StoredTensor(std::string_view name, mc2_dtype type, Shape shape,
                           std::span<const std::byte> available)
    : name(name), type(type), shape(std::move(shape)), data(available.data()) {
  constexpr size_t maxDims = 64; // As in NumPy.
  if (this->shape.size() > maxDims)
    reject("{} has {} dimensions, but may have at most {}", name,
           this->shape.size(), maxDims);
  if (bytes() > std::ssize(available))
    reject("{} is cut off: {} {} needs {} bytes of data, but there are {}",
           name, describeShape(this->shape), typeName(), bytes(),
           available.size());
}

int64_t StoredTensor::bytes() const {
  return elementCount(shape) * bytesOf(type);
}

std::string_view StoredTensor::typeName() const {
  return holdsTruthValues ? "bool" : nameOf(type);
}

mc2_dtype StoredTensor::nearestType() const {
  return type == MC2_F64 ? MC2_F32 : type;
}

bool StoredTensor::fitsIn(mc2_dtype target) const {
  return !isFloat(type) || (isFp8(type) && !isFp8(target)) ||
         (type != MC2_F64 && (target == MC2_F32 || target == type));
}

void StoredTensor::transpose() {
  std::ranges::reverse(shape);
  columnMajor = !columnMajor;
}

template <typename T>
static T readScalar(const std::byte *at, bool bigEndian) {
  std::array<std::byte, sizeof(T)> bytes;
  std::memcpy(bytes.data(), at, sizeof(T));
  if (bigEndian)
    std::ranges::reverse(bytes);
  return std::bit_cast<T>(bytes);
}

static double readElement(const StoredTensor &stored, int64_t position) {
  const std::byte *at = stored.data + position * bytesOf(stored.type);
  if (stored.type == MC2_F64)
    return readScalar<double>(at, stored.bigEndian);
  if (stored.type == MC2_F32)
    return readScalar<float>(at, stored.bigEndian);
  if (isFp8(stored.type))
    return widenFp8(static_cast<uint8_t>(*at), stored.type);
  auto bits = readScalar<uint16_t>(at, stored.bigEndian);
  return stored.type == MC2_F16 ? widenF16(bits) : widenBf16(bits);
}

/// Keeps a trace of the bits that a double has no room for, so that rounding
/// the result to a narrower type rounds only once.
static double toDouble(uint64_t magnitude) {
  int dropped = std::max(0, static_cast<int>(std::bit_width(magnitude)) - 53);
  uint64_t kept = magnitude >> dropped;
  return std::ldexp(static_cast<double>(kept | (kept << dropped != magnitude)),
                    dropped);
}

static void setFloat(const StoredTensor &stored, double value, Tensor &tensor,
                     int64_t index) {
  tensor.set(index, value);
  // e4m3 has no infinity, and gives NaN in its place.
  float rounded = tensor.get(index);
  bool isLost = std::isinf(rounded) != std::isinf(value) ||
                std::isnan(rounded) != std::isnan(value);
  bool masksOut = stored.isMask && value < 0;
  if (isLost && !masksOut)
    reject("{} holds {:g}, which is outside the range of {}", stored.name,
           value, nameOf(tensor.type()));
}

static void convertElement(const StoredTensor &stored, int64_t position,
                           Tensor &tensor, int64_t index) {
  if (isFloat(stored.type))
    return setFloat(stored, readElement(stored, position), tensor, index);
  std::array<std::byte, sizeof(int64_t)> bytes{};
  int64_t size = bytesOf(stored.type);
  std::memcpy(bytes.data(), stored.data + position * size, size);
  if (stored.bigEndian)
    std::reverse(bytes.begin(), bytes.begin() + size);
  int64_t value = readInteger(stored.type, bytes.data());
  auto bits = static_cast<uint64_t>(value);
  bool isBeyondI64 = value < 0 && stored.type == MC2_U64;
  if (isFloat(tensor.type()))
    return setFloat(
        stored, value < 0 && !isBeyondI64 ? -toDouble(-bits) : toDouble(bits),
        tensor, index);
  if (!tensor.setInteger(index, value) ||
      (isBeyondI64 && tensor.type() != MC2_U64))
    reject("{} holds {}, which is no {}", stored.name,
           isBeyondI64 ? std::to_string(bits) : std::to_string(value),
           tensor.type() == MC2_U8 ? "truth value" : nameOf(tensor.type()));
}

Tensor StoredTensor::convert(mc2_dtype target) const {
  // As 0 and 1, a mask of truth values would be added, and hide nothing.
  if (isFloat(target) ? holdsTruthValues : isFloat(type))
    reject("{} has the element type {}, but must hold {}", name, typeName(),
           isFloat(target) ? "floats, not integers or truth values"
                           : "integers, not floats");
  Tensor tensor(target, shape);
  int64_t count = elementCount(shape);
  if (count == 0)
    return tensor;
  if (!columnMajor && !bigEndian && type == target && type != MC2_U8) {
    std::memcpy(tensor.data(), data, bytes());
    return tensor;
  }

  // Walks the result in order, like an odometer, keeping the place in the file.
  Shape strides(shape.size()), digits(shape.size());
  for (int64_t turn = 0, stride = 1; turn < std::ssize(shape); ++turn) {
    int64_t axis = columnMajor ? turn : std::ssize(shape) - 1 - turn;
    strides[axis] = stride;
    stride *= shape[axis];
  }
  for (int64_t index = 0, position = 0; index < count; ++index) {
    convertElement(*this, position, tensor, index);
    for (size_t axis = shape.size(); axis--;) {
      position += strides[axis];
      if (++digits[axis] < shape[axis])
        break;
      position -= std::exchange(digits[axis], 0) * strides[axis];
    }
  }
  return tensor;
}

} // namespace mc2::harness
