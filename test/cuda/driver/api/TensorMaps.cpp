// The driver API for tensor maps. Its checks are those that cuda.h lists,
// except that strides need not rise, which the real driver does not ask either.
#include "test/cuda/driver/api/Driver.h"
#include "test/cuda/driver/machine/TensorMap.h"

#include <cstring>

namespace standin {
namespace {

// Values of CUtensorMapDataType, CUtensorMapSwizzle and CUtensorMapL2promotion.
constexpr unsigned uint32Type = 2, noSwizzle = 0, swizzle128 = 3,
                   lastPromotion = 3;

void require(bool holds, const char *what, uint64_t value, const char *rule) {
  if (!holds)
    fail(Result::InvalidValue, "{} is {}, but must be {}", what, value, rule);
}

} // namespace

STANDIN_API cuTensorMapEncodeTiled(void *result, unsigned type, unsigned rank,
                                   uint64_t address, const uint64_t *sizes,
                                   const uint64_t *strides, const uint32_t *box,
                                   const uint32_t *elementStrides,
                                   unsigned interleave, unsigned swizzleMode,
                                   unsigned promotion, unsigned fill) {
  return callInContext(__func__, [&](Driver &driver) {
    if (driver.settings.capability < 90)
      fail(Result::NotSupported, "tensor maps need a card of sm_90 or later");
    auto place = reinterpret_cast<uintptr_t>(result);
    require(place && place % TensorMap::alignment == 0, "tensorMap", place,
            "aligned to 64 bytes");
    require(rank >= 1 && rank <= 5, "tensorRank", rank, "1 to 5");
    if (type != uint32Type || rank != TensorMap::rank || interleave ||
        (swizzleMode != noSwizzle && swizzleMode != swizzle128))
      fail(Result::NotSupported,
           "only maps of rank 3 and UINT32 are simulated, with no interleave, "
           "and with no swizzle or that of 128 bytes");
    require(address % 16 == 0, "globalAddress", address, "a multiple of 16");
    require(promotion <= lastPromotion, "l2Promotion", promotion, "0 to 3");
    require(fill == 0, "oobFill", fill, "0 for integers");

    TensorMap map = {.address = address,
                     .isSwizzled = swizzleMode == swizzle128};
    for (unsigned i = 0; i < rank; ++i) {
      require(sizes[i] >= 1 && sizes[i] <= uint64_t(1) << 32, "a globalDim",
              sizes[i], "1 to 2^32");
      require(box[i] >= 1 && box[i] <= 256, "a boxDim", box[i], "1 to 256");
      require(elementStrides[i] >= 1 && elementStrides[i] <= 8,
              "an elementStride", elementStrides[i], "1 to 8");
      if (elementStrides[i] != 1)
        fail(Result::NotSupported, "only elementStrides of 1 are simulated");
      map.sizes[i] = sizes[i];
      map.box[i] = box[i];
      map.strides[i] = i ? strides[i - 1] : TensorMap::elementBytes;
      require(i == 0 || (map.strides[i] % 16 == 0 && map.strides[i] >> 40 == 0),
              "a globalStride", map.strides[i], "a multiple of 16 below 2^40");
    }
    uint64_t rowBytes = map.box[0] * TensorMap::elementBytes;
    require(rowBytes % 16 == 0, "boxDim[0] in bytes", rowBytes,
            "a multiple of 16");
    require(!map.isSwizzled || rowBytes <= 128, "boxDim[0] in bytes", rowBytes,
            "at most the swizzle's 128");
    if (map.isSwizzled && rowBytes < 128)
      fail(Result::NotSupported, "only rows that fill a swizzle are simulated");
    std::memcpy(result, &map, sizeof map);
  });
}

} // namespace standin
