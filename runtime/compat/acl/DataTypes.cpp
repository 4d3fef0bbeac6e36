#include "runtime/compat/acl/DataTypes.h"

#include <bit>

size_t aclDataTypeSize(aclDataType type) {
  return mc2::runtime::factsOf(type).bytes;
}

float aclFloat16ToFloat(aclFloat16 value) {
  return std::bit_cast<_Float16>(value);
}

aclFloat16 aclFloatToFloat16(float value) {
  return std::bit_cast<aclFloat16>(static_cast<_Float16>(value));
}
