#include "harness/StoredTensor.h"

#include "runtime/kernel/Arguments.h"
#include "runtime/support/DType.h"
#include "runtime/support/Error.h"

#include <algorithm>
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

std::string_view StoredTensor::typeName() const { return nameOf(type); }

mc2_dtype StoredTensor::nearestType() const {
  return type == MC2_F64 ? MC2_F32 : type;
}

bool StoredTensor::fitsIn(mc2_dtype target) const {
  return !isFloat(type) ||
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
  auto bits = readScalar<uint16_t>(at, stored.bigEndian);
  return stored.type == MC2_F16 ? widenF16(bits) : widenBf16(bits);
}

static void convertElement(const StoredTensor &stored, int64_t position,
                           Tensor &tensor, int64_t index) {
  if (isFloat(stored.type))
    return tensor.set(index, readElement(stored, position));
  std::array<std::byte, sizeof(int64_t)> bytes{};
  int64_t size = bytesOf(stored.type);
  std::memcpy(bytes.data(), stored.data + position * size, size);
  if (stored.bigEndian)
    std::reverse(bytes.begin(), bytes.begin() + size);
  if (int64_t value = readInteger(stored.type, bytes.data());
      !tensor.setInteger(index, value))
    reject("{} holds {}, which is no {}", stored.name, value,
           tensor.type() == MC2_U8 ? "truth value" : nameOf(tensor.type()));
}

Tensor StoredTensor::convert(mc2_dtype target) const {
  if (isFloat(type) != isFloat(target))
    reject("{} has the element type {}, but must hold {}", name, typeName(),
           isFloat(target) ? "floats, not integers" : "integers, not floats");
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
