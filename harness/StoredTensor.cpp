#include "harness/StoredTensor.h"

#include "runtime/kernel/Arguments.h"
#include "runtime/support/DType.h"
#include "runtime/support/Error.h"

#include <algorithm>
#include <cstring>

namespace mc2::harness {

using namespace runtime;

static int64_t elementBytes(StoredType type) {
  return type == StoredType::F64 ? 8 : type == StoredType::F32 ? 4 : 2;
}

StoredTensor::StoredTensor(std::string_view name, StoredType type, Shape shape,
                           std::span<const std::byte> available)
    : type(type), shape(std::move(shape)), data(available.data()) {
  if (bytes() > std::ssize(available))
    reject("{} is cut off: {} {} needs {} bytes of data, but there are {}",
           name, describeShape(this->shape), typeName(), bytes(),
           available.size());
}

int64_t StoredTensor::bytes() const {
  return elementCount(shape) * elementBytes(type);
}

std::string_view StoredTensor::typeName() const {
  return type == StoredType::F64 ? "f64" : nameOf(nearestType());
}

mc2_dtype StoredTensor::nearestType() const {
  return type == StoredType::BF16  ? MC2_BF16
         : type == StoredType::F16 ? MC2_F16
                                   : MC2_F32;
}

bool StoredTensor::fitsIn(mc2_dtype target) const {
  return type != StoredType::F64 &&
         (target == MC2_F32 || target == nearestType());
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
  const std::byte *at = stored.data + position * elementBytes(stored.type);
  if (stored.type == StoredType::F64)
    return readScalar<double>(at, stored.bigEndian);
  if (stored.type == StoredType::F32)
    return readScalar<float>(at, stored.bigEndian);
  auto bits = readScalar<uint16_t>(at, stored.bigEndian);
  return stored.type == StoredType::F16 ? widenF16(bits) : widenBf16(bits);
}

Tensor StoredTensor::convert(mc2_dtype target) const {
  Tensor tensor(target, shape);
  int64_t count = elementCount(shape);
  if (count == 0)
    return tensor;
  if (!columnMajor && !bigEndian && fitsIn(target) && nearestType() == target) {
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
    tensor.set(index, readElement(*this, position));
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
