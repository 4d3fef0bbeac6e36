#include "runtime/compat/operators/Tensor.h"

#include "runtime/compat/acl/DataTypes.h"
#include "runtime/support/Error.h"
#include "runtime/support/Hash.h"
#include "runtime/support/Sizes.h"

#include <algorithm>
#include <cstring>
#include <fmt/format.h>
#include <numeric>
#include <utility>

namespace mc2::cann {

using namespace runtime;

std::string describe(const Shape &shape) {
  std::vector<std::string> sizes;
  for (int64_t size : shape)
    sizes.push_back(size < 0 ? "any" : std::to_string(size));
  return fmt::format("({})", fmt::join(sizes, ", "));
}

std::string_view nameOf(aclDataType type) { return factsOf(type).name; }

std::optional<mc2_dtype> toDType(aclDataType type) {
  return factsOf(type).ours;
}

aclDataType toAclType(mc2_dtype type, bool isBool) {
  return isBool ? ACL_BOOL
                : std::ranges::find(aclTypes, type, &AclTypeFacts::ours)->type;
}

Tensor Tensor::describing(aclDataType type, Shape sizes) {
  Shape strides(sizes.size());
  int64_t stride = 1;
  for (size_t axis = sizes.size(); axis--;) {
    strides[axis] = stride;
    if (sizes[axis] < 0 ||
        __builtin_mul_overflow(stride, std::max<int64_t>(sizes[axis], 1),
                               &stride) ||
        stride > maxElements)
      reject("the shape ({}) is impossible", fmt::join(sizes, ", "));
  }
  return {type, std::move(sizes), std::move(strides), 0,
          std::make_shared<Storage>()};
}

Tensor Tensor::empty(aclDataType type, Shape sizes) {
  Tensor tensor = describing(type, std::move(sizes));
  tensor.storage->owned = std::make_unique_for_overwrite<std::byte[]>(
      tensor.elements() * tensor.elementBytes());
  tensor.storage->address = tensor.storage->owned.get();
  return tensor;
}

Tensor Tensor::zeros(aclDataType type, Shape sizes) {
  Tensor tensor = empty(type, std::move(sizes));
  std::memset(tensor.data(), 0, tensor.elements() * tensor.elementBytes());
  return tensor;
}

Tensor Tensor::of(std::span<const int64_t> values, aclDataType type) {
  Tensor tensor = empty(type, {std::ssize(values)});
  // The low bytes come first on all our targets.
  for (std::byte *at = tensor.data(); int64_t value : values)
    at = std::copy_n(reinterpret_cast<std::byte *>(&value),
                     tensor.elementBytes(), at);
  return tensor;
}

Tensor Tensor::scalar(int64_t value) { return of({&value, 1}).reshape({}); }

Tensor Tensor::scalar(float value) {
  Tensor tensor = empty(ACL_FLOAT, {});
  std::memcpy(tensor.data(), &value, sizeof value);
  return tensor;
}

int64_t Tensor::elements() const {
  return sizes.empty() ? 1 : rows() * size(-1);
}

int64_t Tensor::rows() const {
  return std::reduce(sizes.begin(), sizes.end() - !sizes.empty(), int64_t{1},
                     std::multiplies());
}

int64_t Tensor::elementBytes() const { return factsOf(type).bytes; }

bool Tensor::isDense() const {
  int64_t stride = 1;
  for (int axis = dims(); axis--; stride *= sizes[axis])
    if (sizes[axis] > 1 && strides[axis] != stride)
      return elements() == 0;
  return true;
}

Tensor Tensor::permute(const std::vector<int> &axes) const {
  Tensor result = *this;
  for (int axis = 0; axis < dims(); ++axis) {
    result.sizes[axis] = sizes[axes.at(axis)];
    result.strides[axis] = strides[axes[axis]];
  }
  return result;
}

Tensor Tensor::transposed() const {
  Tensor result = *this;
  if (dims() >= 2) {
    std::swap(result.sizes.back(), result.sizes[dims() - 2]);
    std::swap(result.strides.back(), result.strides[dims() - 2]);
  }
  return result;
}

Tensor Tensor::slice(int axis, int64_t begin, int64_t count) const {
  if (begin < 0 || count < 0 || begin > sizes.at(axis) - count)
    reject("{} places from {} on are outside dimension {} of {}", count, begin,
           axis, describe(sizes));
  Tensor result = *this;
  result.offset += begin * strides[axis];
  result.sizes[axis] = count;
  return result;
}

Tensor Tensor::operator[](int64_t index) const {
  Tensor result = slice(0, index, 1);
  result.sizes.erase(result.sizes.begin());
  result.strides.erase(result.strides.begin());
  return result;
}

Tensor Tensor::broadcast(const Shape &shape) const {
  Tensor result = *this;
  result.sizes.insert(result.sizes.begin(), shape.size() - dims(), 1);
  result.strides.insert(result.strides.begin(), shape.size() - dims(), 0);
  for (size_t axis = 0; axis < shape.size(); ++axis)
    if (result.sizes[axis] == 1)
      result.strides[axis] = 0;
  result.sizes = shape;
  return result;
}

std::byte *Tensor::data() const {
  if (!storage->address && elements() != 0)
    reject("a tensor of the shape {} has a null address", describe(sizes));
  return storage->address ? storage->address + offset * elementBytes()
                          : nullptr;
}

/// Calls `visit` with the offsets at which each row begins in both tensors.
template <typename Visit>
static void forEachRow(const Tensor &left, const Tensor &right, Visit &&visit,
                       int axis = 0, int64_t inLeft = 0, int64_t inRight = 0) {
  if (axis + 1 >= left.dims())
    return visit(inLeft, inRight);
  for (int64_t index = 0; index < left.sizes[axis]; ++index)
    forEachRow(left, right, visit, axis + 1,
               inLeft + index * left.strides[axis],
               inRight + index * right.strides[axis]);
}

template <size_t Bytes>
static void copyElements(const Tensor &target, const Tensor &source) {
  std::byte *to = target.data();
  const std::byte *from = source.data();
  int64_t columns = target.size(-1);
  int64_t toStep = target.strides.back(), fromStep = source.strides.back();
  constexpr auto bytes = static_cast<int64_t>(Bytes);
  forEachRow(target, source, [&](int64_t inTarget, int64_t inSource) {
    if (toStep == 1 && fromStep == 1)
      std::memcpy(to + inTarget * bytes, from + inSource * bytes,
                  columns * bytes);
    else
      for (int64_t column = 0; column < columns; ++column)
        std::memcpy(to + (inTarget + column * toStep) * bytes,
                    from + (inSource + column * fromStep) * bytes, Bytes);
  });
}

void Tensor::assign(const Tensor &source) const {
  if (!*this)
    return;
  if (source.type != type)
    reject("{} cannot be stored as {}", nameOf(source.type), nameOf(type));
  Tensor from = source.sizes == sizes ? source : source.reshape(sizes);
  if (elements() == 0)
    return;
  if (isDense() && from.isDense()) {
    std::memmove(data(), from.data(), elements() * elementBytes());
    return;
  }
  (elementBytes() == 1   ? copyElements<1>
   : elementBytes() == 2 ? copyElements<2>
   : elementBytes() == 4 ? copyElements<4>
                         : copyElements<8>)(*this, from);
}

void Tensor::assignFront(const Tensor &source) const {
  if (!*this)
    return;
  slice(0, 0, source.size(0)).assign(source);
  Tensor rest = slice(0, source.size(0), size(0) - source.size(0));
  rest.assign(zeros(type, {dims() > 1 ? size(-1) : 1}).broadcast(rest.sizes));
}

Tensor Tensor::dense() const {
  if (!*this || isDense())
    return *this;
  Tensor copy = empty(type, sizes);
  copy.assign(*this);
  return copy;
}

Tensor Tensor::reshape(Shape shape) const {
  if (!*this)
    return *this;
  Tensor result = describing(type, std::move(shape));
  if (result.elements() != elements())
    reject("a result of the shape {} does not fit {}", describe(sizes),
           describe(result.sizes));
  Tensor source = dense();
  result.storage = source.storage;
  result.offset = source.offset;
  return result;
}

Tensor Tensor::unpacked() const {
  if (type != ACL_INT4)
    return *this;
  Tensor bytes = empty(ACL_INT8, sizes);
  auto *to = reinterpret_cast<int8_t *>(bytes.data());
  const auto *from = reinterpret_cast<const uint8_t *>(data());
  forEachRow(bytes, *this, [&](int64_t inTarget, int64_t inSource) {
    for (int64_t column = 0; column < size(-1); ++column) {
      // The first of a pair is in the low bits.
      int64_t place = offset + inSource + column * strides.back();
      to[inTarget + column] = static_cast<int8_t>(
          ((from[place / 2] >> place % 2 * 4 & 15) ^ 8) - 8);
    }
  });
  return bytes;
}

Tensor Tensor::gather(std::span<const int64_t> numbers) const {
  Tensor source = dense();
  Shape shape = sizes;
  shape.front() = std::ssize(numbers);
  Tensor result = empty(type, shape);
  int64_t bytes = result.strides.front() * elementBytes();
  if (result.elements() != 0)
    for (std::byte *at = result.data(); int64_t number : numbers)
      at = std::copy_n(source.data() + number * bytes, bytes, at);
  return result;
}

std::vector<int64_t> Tensor::integers() const {
  Tensor source = dense();
  std::vector<int64_t> values(elements());
  int64_t bytes = elementBytes(), spare = 64 - 8 * bytes;
  for (const std::byte *at = source.data(); int64_t &value : values) {
    std::memcpy(&value, std::exchange(at, at + bytes), bytes);
    value = value << spare >> spare;
  }
  return values;
}

int64_t Tensor::hash() const {
  return static_cast<int64_t>(
      hashOf(
          {dense().data(), static_cast<size_t>(elements() * elementBytes())}) >>
      1);
}

mc2_tensor Tensor::view() const {
  std::optional<mc2_dtype> dtype = toDType(type);
  if (!dtype || dims() > MC2_MAX_DIMS)
    reject("no kernel takes {} of the shape {}", nameOf(type), describe(sizes));
  mc2_tensor result{.data = data(), .dtype = *dtype, .dims = dims()};
  std::ranges::copy(sizes, result.sizes);
  if (!isDense())
    std::ranges::copy(strides, result.strides);
  return result;
}

} // namespace mc2::cann
