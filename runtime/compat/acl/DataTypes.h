// The table of CANN's element types.
#ifndef MC2_RUNTIME_COMPAT_ACL_DATATYPES_H
#define MC2_RUNTIME_COMPAT_ACL_DATATYPES_H

#include "acl/acl_base.h"
#include "mc2/types.h"

#include <algorithm>
#include <array>
#include <optional>
#include <string_view>

namespace mc2::runtime {

struct AclTypeFacts {
  aclDataType type;
  std::string_view name;
  /// 0 if elements are no whole bytes.
  int64_t bytes;
  std::optional<mc2_dtype> ours;
};

inline constexpr auto aclTypes = std::to_array<AclTypeFacts>({
    {ACL_FLOAT, "f32", 4, MC2_F32},
    {ACL_FLOAT16, "f16", 2, MC2_F16},
    {ACL_BF16, "bf16", 2, MC2_BF16},
    {ACL_DOUBLE, "f64", 8, MC2_F64},
    {ACL_FLOAT8_E4M3FN, "e4m3", 1, MC2_F8E4M3FN},
    {ACL_FLOAT8_E5M2, "e5m2", 1, MC2_F8E5M2},
    {ACL_INT8, "i8", 1, MC2_I8},
    {ACL_INT16, "i16", 2, MC2_I16},
    {ACL_INT32, "i32", 4, MC2_I32},
    {ACL_INT64, "i64", 8, MC2_I64},
    {ACL_UINT8, "u8", 1, MC2_U8},
    {ACL_UINT16, "u16", 2, MC2_U16},
    {ACL_UINT32, "u32", 4, MC2_U32},
    {ACL_UINT64, "u64", 8, MC2_U64},
    {ACL_BOOL, "bool", 1, MC2_U8},
    {ACL_FLOAT8_E8M0, "e8m0", 1},
    {ACL_HIFLOAT8, "hifloat8", 1},
    {ACL_INT4, "i4", 0},
    {ACL_FLOAT4_E2M1, "fp4 (e2m1)", 0},
    {ACL_FLOAT4_E1M2, "fp4 (e1m2)", 0},
    {ACL_COMPLEX32, "complex32", 4},
    {ACL_COMPLEX64, "complex64", 8},
    {ACL_COMPLEX128, "complex128", 16},
});

constexpr AclTypeFacts factsOf(aclDataType type) {
  const auto *found = std::ranges::find(aclTypes, type, &AclTypeFacts::type);
  return found != aclTypes.end() ? *found
                                 : AclTypeFacts{type, "an unknown type", 0};
}

} // namespace mc2::runtime

#endif // MC2_RUNTIME_COMPAT_ACL_DATATYPES_H
