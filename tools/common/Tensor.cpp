#include "tools/common/Tensor.h"

#include "abi/ElementTypes.h"
#include "runtime/kernel/Arguments.h"
#include "runtime/support/Error.h"

#include <bit>
#include <cmath>
#include <cstring>
#include <fmt/format.h>
#include <openssl/evp.h>

namespace mc2::harness {

using namespace runtime;

int64_t elementCount(const Shape &shape) {
  constexpr int64_t limit = int64_t{1} << 48;
  int64_t nonZero = 1;
  for (int64_t size : shape)
    if (size < 0 ||
        __builtin_mul_overflow(nonZero, std::max<int64_t>(size, 1), &nonZero) ||
        nonZero > limit)
      reject("the shape {} is impossible", describeShape(shape));
  return std::ranges::count(shape, 0) ? 0 : nonZero;
}

Tensor::Tensor(mc2_dtype type, Shape shape, Memory memory)
    : dtype(type), sizes(std::move(shape)) {
  storage = std::make_shared<Mapping>(memory == Memory::Private
                                          ? Mapping::anonymous(bytes())
                                          : Mapping::inherited(bytes()));
}

int64_t Tensor::bytes() const { return elementCount(sizes) * bytesOf(dtype); }

float widenBf16(uint16_t bits) {
  return std::bit_cast<float>(uint32_t{bits} << 16);
}
float widenF16(uint16_t bits) { return std::bit_cast<_Float16>(bits); }

static uint16_t roundToBf16(double value) {
  if (std::isnan(value))
    return 0x7FC0;
  // Going through f32 would round twice, unless that first rounding is to odd.
  auto nearest = static_cast<float>(value);
  auto bits = std::bit_cast<uint32_t>(nearest);
  if (nearest != value && bits % 2 == 0)
    bits += std::abs(nearest) < std::abs(value) ? 1 : -1;
  return (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

float widenFp8(uint8_t bits, mc2_dtype type) {
  if (type == MC2_F8E5M2)
    return widenF16(bits << 8);
  if ((bits & 0x7F) == 0x7F)
    return NAN;
  return 256 * widenF16((bits & 0x80) << 8 | (bits & 0x7F) << 7);
}

static uint8_t roundToFp8(double value, mc2_dtype type) {
  bool isE5M2 = type == MC2_F8E5M2;
  if (std::isnan(value))
    return isE5M2 ? 0x7E : 0x7F;
  // The codes count steps, whose size doubles with each exponent.
  int kept = isE5M2 ? 2 : 3, least = isE5M2 ? -14 : -6;
  double magnitude = std::min(std::abs(value), 0x1p20);
  int exponent = std::max(std::ilogb(magnitude), least);
  auto steps = std::lrint(std::ldexp(magnitude, kept - exponent));
  return std::signbit(value) << 7 |
         std::min<int64_t>(((exponent - least) << kept) + steps,
                           isE5M2 ? 0x7C : 0x7F);
}

float Tensor::get(int64_t index) const {
  if (isFp8(dtype))
    return widenFp8(static_cast<uint8_t>(data()[index]), dtype);
  if (dtype == MC2_F32)
    return reinterpret_cast<const float *>(data())[index];
  uint16_t bits = reinterpret_cast<const uint16_t *>(data())[index];
  return dtype == MC2_BF16 ? widenBf16(bits) : widenF16(bits);
}

void Tensor::set(int64_t index, double value) {
  if (dtype == MC2_F32)
    reinterpret_cast<float *>(data())[index] = static_cast<float>(value);
  else if (isFp8(dtype))
    data()[index] = std::byte{roundToFp8(value, dtype)};
  else if (dtype == MC2_F16)
    reinterpret_cast<_Float16 *>(data())[index] = static_cast<_Float16>(value);
  else
    reinterpret_cast<uint16_t *>(data())[index] = roundToBf16(value);
}

int64_t readInteger(mc2_dtype type, const std::byte *at) {
  int64_t value = 0, unused = 64 - 8 * bytesOf(type);
  std::memcpy(&value, at, bytesOf(type));
  return type >= MC2_U8 ? value : value << unused >> unused;
}

int64_t Tensor::getInteger(int64_t index) const {
  return readInteger(dtype, data() + index * bytesOf(dtype));
}

bool Tensor::setInteger(int64_t index, int64_t value) {
  std::memcpy(data() + index * bytesOf(dtype), &value, bytesOf(dtype));
  return getInteger(index) == value && (dtype != MC2_U8 || value <= 1);
}

Tensor Tensor::reshaped(Shape shape) const {
  Tensor tensor = *this;
  tensor.sizes = std::move(shape);
  return tensor;
}

/// Calls `copy` with each contiguous run of a slice, its offset within the
/// slice, and its bytes.
template <typename Copy>
void Tensor::forEachRun(int axis, int64_t offset, int64_t size,
                        Copy copy) const {
  int64_t runs = elementCount({sizes.begin(), sizes.begin() + axis});
  int64_t step =
      elementCount({sizes.begin() + axis + 1, sizes.end()}) * bytesOf(dtype);
  for (int64_t run = 0; run < runs && size * step != 0; ++run)
    copy(data() + (run * sizes[axis] + offset) * step, run * size * step,
         size * step);
}

Tensor Tensor::slice(int axis, int64_t offset, int64_t size) const {
  Shape shape = sizes;
  shape[axis] = size;
  Tensor part(dtype, shape);
  forEachRun(axis, offset, size,
             [&](const std::byte *run, int64_t position, int64_t bytes) {
               std::memcpy(part.data() + position, run, bytes);
             });
  return part;
}

void Tensor::setSlice(int axis, int64_t offset, int64_t size,
                      const std::byte *part) {
  forEachRun(axis, offset, size,
             [&](std::byte *run, int64_t position, int64_t bytes) {
               std::memcpy(run, part + position, bytes);
             });
}

mc2_tensor Tensor::view() const {
  if (sizes.size() > MC2_MAX_DIMS)
    reject("the shape {} has too many dimensions", describeShape(sizes));
  mc2_tensor view{.data = data(),
                  .dtype = dtype,
                  .dims = static_cast<int32_t>(sizes.size())};
  std::ranges::copy(sizes, view.sizes);
  return view;
}

std::string digest(const Tensor &tensor) {
  static_assert(std::endian::native == std::endian::little);
  std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> hash(EVP_MD_CTX_new(),
                                                               EVP_MD_CTX_free);
  bool works = hash && EVP_DigestInit(hash.get(), EVP_sha256());
  std::array<float, 4096> chunk;
  int64_t count = isFloat(tensor.type()) ? elementCount(tensor.shape()) : 0;
  if (!isFloat(tensor.type()))
    works =
        works && EVP_DigestUpdate(hash.get(), tensor.data(), tensor.bytes());
  for (int64_t done = 0; works && done < count; done += chunk.size()) {
    int64_t size = std::min<int64_t>(chunk.size(), count - done);
    for (int64_t index = 0; index < size; ++index)
      chunk[index] = tensor.get(done + index);
    works = EVP_DigestUpdate(hash.get(), chunk.data(), size * sizeof(float));
  }
  std::array<unsigned char, EVP_MAX_MD_SIZE> bytes{};
  if (!works || !EVP_DigestFinal(hash.get(), bytes.data(), nullptr))
    fail(MC2_SYSTEM_ERROR, "OpenSSL cannot compute SHA-256");
  return fmt::format("{:02x}", fmt::join(bytes.begin(), bytes.begin() + 8, ""));
}

Tensor sample(uint64_t seed, mc2_dtype type, const Shape &shape) {
  Tensor tensor(type, shape);
  int droppedBits = type == MC2_F32 ? 0 : type == MC2_F16 ? 13 : 16;
  for (int64_t index = 0, count = elementCount(shape); index < count; ++index) {
    // SplitMix64.
    uint64_t mixed = ((seed << 32) + index + 1) * 0x9E3779B97F4A7C15;
    mixed = (mixed ^ mixed >> 30) * 0xBF58476D1CE4E5B9;
    mixed = (mixed ^ mixed >> 27) * 0x94D049BB133111EB;
    auto random = static_cast<uint32_t>((mixed ^ mixed >> 31) >> 32);
    uint32_t bits = (random & 0x83FFFFFF) + (121 << 23);
    tensor.set(index, std::bit_cast<float>(bits >> droppedBits << droppedBits));
  }
  return tensor;
}

} // namespace mc2::harness
